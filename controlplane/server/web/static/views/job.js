// One job: why it waits, what would change that, and what has happened to it.

import { refused } from "../api.js";
import { h } from "../dom.js";
import {
  amount,
  amounts,
  clock,
  count,
  fromNow,
  inLocalTime,
  number,
  resourceName,
  sentence,
  since,
  span,
  words,
} from "../format.js";
import {
  badge,
  card,
  empty,
  facts,
  jobLink,
  meter,
  note,
  queueLink,
  quiet,
  statusBadge,
  STATUSES,
  table,
  tone,
} from "../parts.js";
import { href, jobHref } from "../route.js";

const MOST_NODES = 64;
const WAKES_SHOWN = 3;

let fromOwner;

/** Behind a Service the replicas answer in turn, and only the job's owner has its whole timeline. */
function withOwnersTimeline(why) {
  if (why.replica === why.owner) fromOwner = why;
  const holds = fromOwner && ["traceId", "owner", "state", "message"].every((name) => fromOwner[name] === why[name]);
  return holds ? { ...why, timeline: fromOwner.timeline, replica: why.owner } : why;
}

export default {
  title: ({ parts }) => parts[2],
  load(api, { parts }) {
    const path = `namespaces/${parts.map(encodeURIComponent).join("/")}/why`;
    return api.get(path).then((why) => ({ why: withOwnersTimeline(why) }), refused);
  },
  draw({ why, refusal }, { parts: [namespace, kind, name] }) {
    const waiting = why?.job?.state === "waiting";
    const state = why && statusBadge({ status: why.status, reason: why.reason ?? why.job.reason });
    const place = [
      h("a", { href: href("jobs") }, "Jobs"),
      " / ",
      h("a", { href: href("jobs", { namespace }) }, namespace),
    ];
    const top = h("div.heading", {}, h("div", {}, h("p", {}, place, ` / ${kind}`), h("h1", {}, name, state)));
    if (refusal) {
      const title = refusal.status === 403 ? "You may not see this job" : "No such job";
      return [top, empty(title, sentence(refusal.message))];
    }
    const story = [
      verdict(why),
      changes(why),
      shortfall(why),
      holders(why),
      nodes("Runs on", why.nodes),
      nodes("Reserved for it", why.heldNodes),
      !waiting && timeline(why),
    ];
    const margin = [card("Details", details(why, waiting)), wakes(why), waiting && timeline(why)];
    return [top, h("div.columns.uneven", {}, h("div.page", {}, story), h("div.page", {}, margin))];
  },
};

function verdict(why) {
  const message = why.message ?? why.lastTold;
  return h(
    "section.card.verdict",
    { class: why.status === "waiting" ? tone(why.reason) : STATUSES.get(why.status) },
    h("h2", {}, inLocalTime(why.summary)),
    message && h("p", {}, inLocalTime(message)),
  );
}

function changes({ changes = [] }) {
  const change = ({ text, verified }) =>
    h("li", { key: text }, h("span", {}, sentence(text)), verified ? badge("Verified", "good") : badge("Not verified"));
  const about = h("span.quiet.small", {}, "Smallest first. Verified: the planner starts the job after this change.");
  return changes.length > 0 && card("What would start it", h("ol.changes", {}, changes.map(change)), about);
}

function shortfall({ shortfall = [], missingPods }) {
  const said = (name) => (row) => amount(row.resource, row[name]);
  const lacking = (row) => amount(row.resource, Math.max(0, row.needed - row.available));
  const bar = (row) =>
    meter(`${lacking(row)} short`, { used: row.available, bad: row.needed - row.available }, row.needed);
  const columns = [
    ["Resource", (row) => [resourceName(row.resource), h("div.quiet.small", {}, row.scope)]],
    ["Covered", bar, "wide extra"],
    ["Needed", said("needed"), "number"],
    ["Available", said("available"), "number extra"],
    ["Short", (row) => h("strong.problem", {}, lacking(row)), "number"],
  ];
  const content = table(columns, shortfall, (row) => `${row.scope} ${row.resource}`);
  return (
    shortfall.length > 0 && card("Shortfall", content, missingPods > 0 && quiet(`${count(missingPods, "pod")} short`))
  );
}

function holders({ holders = [], otherHolders }) {
  const columns = [
    ["Job", (holder) => [jobLink(holder), holder.terminating && badge("Being deleted", "soon")]],
    ["Uses", ({ holds, reserved }) => [amounts(holds), " ", reserved && badge("Reserved", "soon")]],
    ["Queue", ({ queue }) => queueLink(queue), "extra"],
    ["Priority", ({ priority }) => number(priority), "number extra"],
    [
      "Ends",
      ({ endsBy }) =>
        endsBy ? time(endsBy, since(endsBy) < 0 ? `within ${span(-since(endsBy))}` : "overdue") : quiet("not stated"),
      "number",
    ],
  ];
  const content = [
    holders.length > 0 && table(columns, holders, jobHref),
    otherHolders?.jobs > 0 && note(`Used by ${count(otherHolders.jobs, "other job")}: ${amounts(otherHolders.holds)}`),
  ];
  return content.some(Boolean) && card("Who uses what it needs", content);
}

function nodes(title, nodes = []) {
  const link = (name) => h("a.button", { key: name, href: href("gpus", { node: name }) }, name);
  const rest = nodes.length > MOST_NODES && quiet(`and ${number(nodes.length - MOST_NODES)} more`);
  return nodes.length > 0 && card(title, h("div.chips", {}, nodes.slice(0, MOST_NODES).map(link), rest));
}

function details({ job, position, estimatedStart, owner, traceId }, waiting) {
  return facts([
    ["Estimated start", waiting && estimate(estimatedStart)],
    ["Position", position && number(position)],
    ["Queue", job?.queue && queueLink(job.queue)],
    ["Priority", "priority" in job && number(job.priority)],
    ["Pods", job.askedPods > 0 && pods(job)],
    ["Asks for", job.pods > 0 && job.requests && amounts(job.requests)],
    ["Age", job?.created && time(job.created, span(since(job.created)))],
    ["Replica", owner && h("a", { href: href("shards") }, owner)],
    ["Trace", traceId && h("code", {}, traceId)],
  ]);
}

function pods({ askedPods, runningPods, failedPods }) {
  const placed = runningPods > 0 && runningPods !== askedPods && `${number(runningPods)} of `;
  return [placed, number(askedPods), placed && " on nodes", failedPods > 0 && `, ${number(failedPods)} failed`];
}

function estimate(start) {
  if (!start?.earliest) return ["Unknown", h("div.quiet.small", {}, "No stated or learned run time tells")];
  const { earliest, latest, expected = earliest } = start;
  const range = latest === "unknown" ? "at the earliest" : `${fromNow(earliest)} at best, ${fromNow(latest)} at worst`;
  return [h("strong", {}, time(expected, fromNow(expected))), latest !== earliest && h("div.quiet.small", {}, range)];
}

function wakes({ wakesWhen = [] }) {
  const items = wakesWhen.map((text) => h("li", { key: text }, sentence(text)));
  const rest = items.splice(WAKES_SHOWN);
  const folded = rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), h("ul", {}, rest));
  return items.length > 0 && card("Wakes when", h("div.wakes", {}, h("ul", {}, items), folded));
}

function timeline({ timeline = [], owner, replica }) {
  const moment = ({ time: at, event, detail }) =>
    h(
      "li",
      { key: `${at} ${event}` },
      h("strong", {}, words(event)),
      time(at, clock(at)),
      detail && h("p", {}, detail),
    );
  return card("Timeline", [
    timeline.length ? h("ol.timeline", {}, timeline.map(moment)) : note("Nothing is recorded."),
    owner && owner !== replica && note(`Replica ${owner} schedules this job, and has all its rejections and wakes.`),
  ]);
}

const time = (at, text) => h("time", { datetime: at, title: clock(at) }, text);
