// Jobs, a page at a time, with those that wait grouped by their reason.

import { refused } from "../api.js";
import { h } from "../dom.js";
import { amounts, count, inLocalTime, number, queueName, sentence, since, span, sum, words } from "../format.js";
import {
  card,
  choice,
  empty,
  field,
  heading,
  hiddenJobs,
  jobLink,
  pager,
  queueLink,
  quiet,
  statusBadge,
  STATUSES,
  table,
  tone,
} from "../parts.js";
import { href, hrefWith, jobHref } from "../route.js";

const PAGE = 50;

export default {
  tab: "Jobs",
  title: () => "Jobs",
  async load(api, { query }) {
    const { namespace, queue, reason, search, state, status } = query;
    const wanted = { namespace, queue, reason, search, state, status, limit: PAGE, continue: query.continue };
    const [list, queues] = await Promise.all([api.get("jobs", wanted).catch(refused), api.all("queues")]);
    return { list, queues: queues.items };
  },
  draw({ summary, list, queues }, { query }) {
    const meaning = summary.reasons.find(({ reason }) => reason === query.reason)?.summary;
    const content = [
      meaning && h("p.meaning", {}, meaning),
      list.items?.length ? jobTable(list.items) : nothing(query, list.refusal),
      list.items && pager(list, query),
    ];
    const title = words(query.reason || query.status || query.state || (query.search ? "found" : "unfinished"));
    const about = "Waiting jobs come first, in the order of their turns. A position counts within one queue.";
    return [
      heading("Jobs", about, filters(query, queues)),
      h(
        "div.faceted",
        {},
        groups(list.counts ?? { statuses: {}, reasons: {} }, query),
        h("div.page", {}, card(title, content, list.items && quiet(count(list.total, "job"))), hiddenJobs(list.hidden)),
      ),
    ];
  },
};

export function jobTable(jobs) {
  const stands = (job) => [
    statusBadge(job),
    h("div.quiet.small.clamp", { title: job.message }, inLocalTime(job.message)),
  ];
  const pods = ({ status, pods, runningPods, askedPods }) =>
    ["running in part", "repairing"].includes(status)
      ? `${runningPods} of ${count(askedPods, "pod")}`
      : count(pods, "pod");
  const columns = [
    jobs.some(({ position }) => position) && [
      "Position",
      ({ position }) => (position ? number(position) : "–"),
      "number extra",
    ],
    ["Job", jobLink],
    ["Status", stands, "wide"],
    ["Queue", ({ queue }) => queueLink(queue), "extra"],
    ["Asks for", (job) => [amounts(job.requests), h("div.quiet.small", {}, job.pods > 0 && pods(job))], "asks extra"],
    ["Priority", ({ priority }) => number(priority), "number extra"],
    ["Age", ({ created }) => (created ? span(since(created)) : "–"), "number"],
  ];
  return table(columns.filter(Boolean), jobs, jobHref);
}

/** The counts follow the other filters. */
function groups({ statuses, reasons }, query) {
  const group = (label, total, { status = "", reason = "" }, shade) => {
    const current = !query.state && status === (query.status ?? "") && reason === (query.reason ?? "");
    const content = [shade && h("i", { class: shade }), h("span", {}, label), h("span.figures", {}, number(total))];
    const to = hrefWith({ state: "", status, reason });
    return h("a", { key: `${status}/${reason}`, href: to, "aria-current": current && "true" }, content);
  };
  const byReason = Object.entries(reasons)
    .filter(([reason]) => !["Invalid", "Held"].includes(reason))
    .sort(([, one], [, other]) => other - one)
    .map(([reason, jobs]) => group(words(reason), jobs, { reason }, tone(reason)));
  const present = [...STATUSES.keys()].filter((status) => statuses[status] || status === query.status);
  const listed = present.filter((status) => query.search || !["succeeded", "failed"].includes(status));
  return h(
    "nav.facets",
    { "aria-label": "Groups of jobs" },
    group(query.search ? "All found" : "All unfinished", sum(listed.map((status) => statuses[status] ?? 0)), {}),
    present.map((status) => [
      group(words(status), statuses[status] ?? 0, { status }),
      status === "waiting" && byReason,
    ]),
  );
}

function filters(query, queues) {
  const ids = new Set([...queues.map(({ id }) => id), query.queue].filter(Boolean));
  return h(
    "div.filters",
    {},
    field("search", "Search jobs", query),
    field("namespace", "Namespace", query, "text"),
    choice("queue", "Queue", query, [["", "All queues"], ...[...ids].map((id) => [id, queueName(id)])]),
  );
}

function nothing(query, refusal) {
  if (refusal || Object.values(query).some(Boolean)) {
    return empty(
      refusal ? sentence(refusal.message) : "No job matches",
      h("a", { href: href("jobs") }, "Clear the filters"),
    );
  }
  return empty("No jobs", "Jobs that Rouse schedules or admits will appear here.");
}
