// The cluster at a glance.

import { h } from "../dom.js";
import { amount, byInterest, count, isGpu, number, percent, resourceName, words } from "../format.js";
import { card, empty, heading, hiddenJobs, meter, queueLink, quiet, stat, tone } from "../parts.js";
import { href } from "../route.js";
import { jobTable } from "./jobs.js";
import { fullest, quotaLegend } from "./quota.js";

const ROWS = 5;

export default {
  tab: "Overview",
  title: () => "Overview",
  async load(api) {
    const [queues, next] = await Promise.all([api.all("queues"), api.get("jobs", { state: "waiting", limit: ROWS })]);
    return { queues: queues.items, next: next.items };
  },
  draw: ({ summary, queues, next }) => [
    heading("Overview", `${count(summary.nodes.count, "node")}, as replica ${summary.replica} sees them`),
    h("div.stats", {}, totals(summary)),
    h(
      "div.columns",
      {},
      card("Why jobs wait", reasons(summary), more("All jobs", "jobs")),
      card("Busiest queues", busiest(queues), more("Queue tree", "queues")),
    ),
    next.length > 0 && card("Next to start", jobTable(next)),
    hiddenJobs(summary.hiddenJobs),
  ],
};

const more = (label, page) => h("a", { href: href(page) }, `${label} →`);

function others(statuses) {
  const notable = ["waiting for checks", "starting", "running in part", "repairing"].filter((each) => statuses[each]);
  return notable.map((status) => `${number(statuses[status])} ${status}`).join(", ");
}

function totals({ jobs, statuses, reasons, nodes: { capacity, used } }) {
  const resources = Object.keys(capacity).filter((name) => isGpu(name) || name === "cpu" || name === "memory");
  const use = (name) => {
    const taken = used[name] ?? 0;
    const figures = `${amount(name, taken)} of ${amount(name, capacity[name])}`;
    const detail = [meter(figures, { used: taken }, capacity[name]), figures];
    const page = isGpu(name) ? "gpus" : "nodes";
    return stat(`${resourceName(name)} allocated`, percent(taken, capacity[name]), detail, href(page));
  };
  return [
    stat(
      "Waiting",
      number(jobs.waiting),
      reasons.length > 0 && `for ${count(reasons.length, "reason")}`,
      href("jobs", { state: "waiting" }),
    ),
    stat("Running", number(jobs.running), others(statuses), href("jobs", { state: "running" })),
    resources
      .filter((name) => capacity[name])
      .sort(byInterest)
      .map(use),
  ];
}

function reasons({ reasons }) {
  if (!reasons.length) return empty("Nothing waits", "A job that cannot start will appear here with its reason.");
  const most = Math.max(...reasons.map(({ jobs }) => jobs));
  const row = ({ reason, jobs, summary }) =>
    h(
      "a.reason",
      { key: reason, href: href("jobs", { reason }) },
      h("strong", {}, words(reason)),
      meter(count(jobs, "job"), { [tone(reason)]: jobs }, most),
      h("span.figures", {}, number(jobs)),
      h("span.quiet.small", {}, summary),
    );
  return h("div.rows", {}, reasons.map(row));
}

function busiest(queues) {
  if (!queues.length) return empty("No queues", "Work that names no queue is unlimited.");
  const parents = new Set(queues.map(({ parent }) => parent));
  const leaves = queues.filter(({ id }) => !parents.has(id));
  leaves.sort((one, other) => other.waiting - one.waiting || other.running - one.running);
  const row = ({ id, waiting, running, resources }) =>
    h(
      "div.busy",
      { key: id },
      h("div", {}, queueLink(id), h("div.quiet.small", {}, `${number(running)} running · ${number(waiting)} waiting`)),
      resources.length ? fullest(resources) : quiet("No limits"),
    );
  return [h("div.rows", {}, leaves.slice(0, ROWS).map(row)), quotaLegend()];
}
