// Nodes against time: what runs, what is booked, and what is expected to start.

import { h } from "../dom.js";
import { clock, count, shortener } from "../format.js";
import { card, choice, empty, field, heading, legend, pager, quiet } from "../parts.js";
import { href, jobHref } from "../route.js";

const PAGE = 50;
const HOUR_MS = 3_600_000;
const SPANS = Object.entries({ "12h": "12 hours", "2h": "2 hours", "48h": "2 days", "168h": "7 days" });
const PAST = 1 / 8;
const TICKS = 6;
const SHADES = { running: "used", booking: "borrowed", expected: "held" };

export default {
  tab: "Calendar",
  title: () => "Calendar",
  load: async (api, { query }) => ({
    list: await api.get("calendar", { search: query.search, limit: PAGE, continue: query.continue }),
  }),
  draw({ list }, { query }) {
    const length = (parseInt(query.span) || 12) * HOUR_MS;
    const begins = Date.parse(list.now) - PAST * length;
    const place = (time) => Math.min(1, Math.max(0, (time - begins) / length));
    const short = shortener(list.items.map(({ name }) => name));
    const rows = [axis(begins, length), list.items.map((node) => row(node, short, place))];
    const key = legend({ used: "Running", held: "Expected to start", borrowed: "Booked" });
    const content = list.items.length
      ? [h("div.calendar", { vars: { now: `${100 * PAST}%` } }, rows), key, pager(list, query)]
      : empty(query.search ? "No node matches" : "No nodes");
    const filters = h("div.filters", {}, field("search", "Search nodes", query), choice("span", "Span", query, SPANS));
    return [
      heading("Calendar", "Ends and starts are estimates. A bar that fades has no known end.", filters),
      card("Nodes", content, quiet(count(list.total, "node"))),
    ];
  },
};

function axis(begins, length) {
  const format = length > 24 * HOUR_MS ? { weekday: "short", hour: "numeric" } : { timeStyle: "short" };
  const tick = (_, index) => {
    const text = new Date(begins + (index * length) / TICKS).toLocaleString([], format);
    return h("span", { key: index, class: index % 2 && "extra" }, text);
  };
  return h("div.axis", {}, h("span", {}), h("div", {}, Array.from({ length: TICKS }, tick)));
}

function row({ name, ready, bars }, short, place) {
  const laneEnds = [];
  const drawn = ({ type, job, booking, start, end }, index) => {
    const [from, to] = [place(Date.parse(start)), end ? place(Date.parse(end)) : 1];
    if (from >= 1 || to <= 0) return null;
    const free = laneEnds.findIndex((ends) => ends <= from);
    const lane = free < 0 ? laneEnds.length : free;
    laneEnds[lane] = to;
    const label = booking ?? job?.name ?? "Another tenant's job";
    const attributes = {
      key: index,
      class: `${SHADES[type]} ${end ? "" : "open"}`,
      href: job && jobHref(job),
      title: `${label}: ${type}, from ${clock(start)} ${end ? `to ${clock(end)}` : "with no known end"}`,
      vars: { from: `${100 * from}%`, size: `${100 * (to - from)}%`, lane },
    };
    return h(job ? "a.bar" : "span.bar", attributes, label);
  };
  const content = bars.toSorted((one, other) => one.start.localeCompare(other.start)).map(drawn);
  return h(
    "div",
    { key: name },
    h("a", { href: href("nodes", { node: name }), title: name, class: !ready && "problem" }, short(name)),
    h("div.lanes", { vars: { lanes: Math.max(1, laneEnds.length) } }, content),
  );
}
