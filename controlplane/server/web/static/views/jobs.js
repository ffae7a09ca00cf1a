// Jobs, a page at a time, with those that wait grouped by their reason.

import { refused } from "../api.js";
import { h } from "../dom.js";
import { amounts, count, number, queueName, sentence, since, span, words } from "../format.js";
import {
  card,
  empty,
  field,
  heading,
  hiddenJobs,
  jobLink,
  pager,
  queueLink,
  quiet,
  reasonBadge,
  table,
  tone,
} from "../parts.js";
import { href, hrefWith, jobHref } from "../route.js";

const PAGE = 50;

const stateOf = (query) => (query.state === "running" ? "running" : "waiting");

export default {
  tab: "Jobs",
  title: () => "Jobs",
  async load(api, { query }) {
    const { namespace, queue, reason, search } = query;
    const wanted = { namespace, queue, reason, search, state: stateOf(query), limit: PAGE, continue: query.continue };
    const [list, queues] = await Promise.all([api.get("jobs", wanted).catch(refused), api.all("queues")]);
    return { list, queues: queues.items };
  },
  draw({ summary, list, queues }, { query }) {
    const state = stateOf(query);
    const title = query.reason ? words(query.reason) : state === "running" ? "Running" : "Waiting";
    const meaning = summary.reasons.find(({ reason }) => reason === query.reason)?.summary;
    const content = [
      meaning && h("p.meaning", {}, meaning),
      list.items?.length ? jobTable(list.items, state) : nothing(query, state, list.refusal),
      list.items && pager(list, query),
    ];
    return [
      heading(
        "Jobs",
        "Waiting jobs are in the order of their turns. A place counts within one queue.",
        filters(query, queues),
      ),
      h(
        "div.faceted",
        {},
        groups(summary, query, state),
        h("div.page", {}, card(title, content, list.items && quiet(count(list.total, "job"))), hiddenJobs(list.hidden)),
      ),
    ];
  },
};

export function jobTable(jobs, state) {
  const waiting = state === "waiting";
  const why = ({ reason, message }) => [reasonBadge(reason), h("div.quiet.small.clamp", { title: message }, message)];
  const columns = [
    waiting && ["Place", ({ position }) => (position ? number(position) : "–"), "number extra"],
    ["Job", jobLink],
    waiting && ["Why it waits", why, "wide"],
    ["Queue", ({ queue }) => queueLink(queue), "extra"],
    ["Asks for", (job) => [amounts(job.requests), h("div.quiet.small", {}, count(job.pods, "pod"))], "asks extra"],
    ["Priority", ({ priority }) => number(priority), "number extra"],
    ["Age", ({ created }) => (created ? span(since(created)) : "–"), "number"],
  ];
  return table(columns.filter(Boolean), jobs, jobHref);
}

function groups({ jobs, reasons }, query, state) {
  const group = (label, total, to, shade) => {
    const current = (to.state || "waiting") === state && to.reason === (query.reason ?? "");
    const content = [shade && h("i", { class: shade }), h("span", {}, label), h("span.figures", {}, number(total))];
    return h("a", { key: label, href: hrefWith(to), "aria-current": current && "true" }, content);
  };
  return h(
    "nav.facets",
    { "aria-label": "Groups of jobs" },
    group("All waiting", jobs.waiting, { state: "", reason: "" }),
    reasons.map(({ reason, jobs }) => group(words(reason), jobs, { state: "", reason }, tone(reason))),
    group("Running", jobs.running, { state: "running", reason: "" }),
  );
}

function filters(query, queues) {
  const parents = new Set(queues.map(({ parent }) => parent));
  const leaves = queues.map(({ id }) => id).filter((id) => !parents.has(id));
  const ids = new Set([...leaves, query.queue].filter(Boolean));
  const option = (id) => h("option", { key: id, value: id }, id ? queueName(id) : "All queues");
  return h(
    "div.filters",
    {},
    field("search", "Search jobs", query),
    field("namespace", "Namespace", query, "text"),
    h("select", { name: "queue", value: query.queue ?? "", "aria-label": "Queue" }, ["", ...ids].map(option)),
  );
}

function nothing(query, state, refusal) {
  const clear = h("a", { href: href("jobs", { state: query.state }) }, "Clear the filters");
  if (refusal || ["search", "namespace", "queue", "reason", "continue"].some((name) => query[name])) {
    return empty(refusal ? sentence(refusal.message) : "No job matches", clear);
  }
  if (state === "running") return empty("Nothing runs", "Jobs that Rouse has placed or admitted will appear here.");
  return empty("Nothing waits", "A job that cannot start will appear here with its reason.");
}
