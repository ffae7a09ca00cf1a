// Use by day, for each queue or user, against quota and budget.

import { h } from "../dom.js";
import { byInterest, clock, count, number, queueName, resourceName, sum } from "../format.js";
import { card, choice, empty, heading, meter, queueLink, quiet, table } from "../parts.js";

const DAY_MS = 86_400_000;
const MOST_CHARTS = 48;
const GROUPINGS = Object.entries({ queue: "By queue", user: "By user", namespace: "By namespace" });
const SPANS = Object.entries({ "30d": "30 days", "7d": "7 days", "90d": "90 days" });

const grouping = (query) => GROUPINGS.find(([name]) => name === query.by)?.[0] ?? "queue";
const unit = (resource) => (resource === "memory" ? "GiB-hours" : `${resourceName(resource)}-hours`);

export default {
  tab: "Usage",
  title: () => "Usage",
  async load(api, { query }) {
    const since = SPANS.find(([name]) => name === query.since)?.[0];
    const used = api.get("usage", { by: `day,${grouping(query)}`, since });
    const [usage, queues] = await Promise.all([used, api.all("queues")]);
    return { usage, queues: queues.items };
  },
  draw({ usage, queues }, { query }) {
    const by = grouping(query);
    const names = new Set(usage.items.flatMap(({ hours }) => Object.keys(hours)));
    const resources = [...names].filter((name) => name !== "pods").sort(byInterest);
    const resource = resources.includes(query.resource) ? query.resource : resources[0];
    const filters = h(
      "div.filters",
      {},
      choice("by", "Grouping", query, GROUPINGS),
      resource &&
        choice(
          "resource",
          "Resource",
          { resource },
          resources.map((each) => [each, resourceName(each)]),
        ),
      choice("since", "Span", query, SPANS),
    );
    const total = (rows) => sum(rows.map(({ hours }) => hours[resource] ?? 0));
    const groups = [...Map.groupBy(usage.items, (row) => row[by])].filter(([, rows]) => total(rows) > 0);
    groups.sort(([, one], [, other]) => total(other) - total(one));
    const drawn = ([name, rows]) => {
      const quota =
        by === "queue"
          ? dailyQuota(
              queues.find(({ id }) => id === name),
              resource,
            )
          : 0;
      const title = name ? (by === "queue" ? queueName(name) : name) : `No ${by}`;
      return card(title, chart(rows, resource, days(usage), quota), quiet(`${number(total(rows))} ${unit(resource)}`));
    };
    return [
      heading(
        "Usage",
        "What was used on each day, by UTC. The line is a whole day of the queue's present quota.",
        filters,
      ),
      usage.budgets.length > 0 && card("Budgets", budgets(usage.budgets)),
      groups.length ? h("div.charts", {}, groups.slice(0, MOST_CHARTS).map(drawn)) : empty("Nothing has been used"),
      groups.length > MOST_CHARTS &&
        quiet(`Not shown: ${count(groups.length - MOST_CHARTS, by)}. rouse usage has all.`),
    ];
  },
};

function days({ since, until }) {
  const length = Math.floor((Date.parse(until) - Date.parse(since)) / DAY_MS) + 1;
  return Array.from({ length }, (_, index) => new Date(Date.parse(since) + index * DAY_MS).toISOString().slice(0, 10));
}

function dailyQuota(queue, resource) {
  const nominal = sum((queue?.resources ?? []).filter((row) => row.resource === resource).map((row) => row.nominal));
  return (24 * nominal) / (resource === "memory" ? 2 ** 30 : 1);
}

function chart(rows, resource, dates, quota) {
  const used = new Map(rows.map(({ day, hours }) => [day, hours[resource] ?? 0]));
  const top = Math.max(quota, ...used.values());
  const height = (hours) => `${(100 * hours) / top}%`;
  const column = (day) => {
    const hours = used.get(day) ?? 0;
    const attributes = { key: day, title: `${day}: ${number(hours)} ${unit(resource)}`, vars: { size: height(hours) } };
    return h("i", { ...attributes, class: hours ? (quota && hours > quota ? "borrowed" : "used") : "free" });
  };
  const line = quota > 0 && h("b", { title: `Quota: ${number(quota)} a day`, vars: { at: height(quota) } });
  const label = `At most ${number(Math.max(...used.values()))} ${unit(resource)} on a day`;
  return [
    h("div.chart", { role: "img", "aria-label": label }, dates.map(column), line),
    h(
      "div.ends.quiet.small",
      {},
      h("span", {}, dates[0]),
      h("span", {}, `top: ${number(top)}`),
      h("span", {}, dates.at(-1)),
    ),
  ];
}

function budgets(rows) {
  const spent = ({ spent, hours, resource }) => {
    const label = `${number(spent)} of ${number(hours)} ${unit(resource)}`;
    return h("div.usage", {}, label, meter(label, { [spent < hours ? "used" : "bad"]: spent }, hours));
  };
  const columns = [
    ["Queue", ({ queue }) => queueLink(queue)],
    ["Spent", spent, "wide"],
    ["Renews", ({ renews }) => clock(renews), "extra"],
  ];
  return table(columns, rows, ({ queue, resource }) => `${queue} ${resource}`);
}
