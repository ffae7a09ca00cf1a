// Finished jobs, the latest first, each with its wait and its run as a bar.

import { refused } from "../api.js";
import { h } from "../dom.js";
import { clock, number, sentence, span, words } from "../format.js";
import {
  badge,
  card,
  choice,
  empty,
  field,
  heading,
  jobLink,
  legend,
  meter,
  pager,
  queueLink,
  table,
} from "../parts.js";
import { jobHref } from "../route.js";

const PAGE = 50;
const OUTCOMES = new Map(Object.entries({ succeeded: "good", failed: "bad", evicted: "room", deleted: "plain" }));

export default {
  tab: "History",
  title: () => "History",
  async load(api, { query: { namespace, user, outcome, continue: token } }) {
    return {
      list: await api.get("history", { namespace, user, outcome, limit: PAGE, continue: token }).catch(refused),
    };
  },
  draw({ list }, { query }) {
    const outcomes = [["", "All outcomes"], ...[...OUTCOMES.keys()].map((each) => [each, words(each)])];
    const filters = h(
      "div.filters",
      {},
      field("namespace", "Namespace", query, "text"),
      field("user", "User", query, "text"),
      choice("outcome", "Outcome", query, outcomes),
    );
    const key = legend({ borrowed: "Waited", used: "Ran" });
    return [
      heading("History", "Jobs that have finished, the latest first.", filters),
      list.items?.length
        ? card("Finished", [jobs(list.items), pager(list, query)], key)
        : empty("No finished jobs", list.refusal && sentence(list.refusal.message)),
    ];
  },
};

function jobs(items) {
  const longest = Math.max(...items.map(({ waitSeconds, runSeconds }) => waitSeconds + runSeconds));
  const course = ({ waitSeconds, runSeconds }) => {
    const label = `${span(waitSeconds)}, then ${span(runSeconds)}`;
    return h("div.usage", {}, label, meter(label, { borrowed: waitSeconds, used: runSeconds }, longest));
  };
  const columns = [
    ["Job", jobLink],
    ["Outcome", ({ outcome }) => badge(words(outcome), OUTCOMES.get(outcome))],
    ["Wait and run", course, "wide"],
    ["User", ({ user }) => user ?? "–", "extra"],
    ["Queue", ({ queue }) => queueLink(queue), "extra"],
    ["GPU-hours", ({ gpuHours }) => number(gpuHours), "number extra"],
    ["Evictions", ({ evictions }) => number(evictions), "number extra"],
    ["Ended", ({ ended }) => clock(ended), "number extra"],
  ];
  return table(columns, items, (job) => `${jobHref(job)} ${job.ended}`);
}
