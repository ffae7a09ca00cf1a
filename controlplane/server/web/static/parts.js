// The pieces that several views are made of.

import { h } from "./dom.js";
import { count, number, queueName, words } from "./format.js";
import { href, hrefWith, jobHref } from "./route.js";

const TONES = new Map([
  ...["Quota", "OverLimit", "NoFlavor", "QueueOrder"].map((reason) => [reason, "quota"]),
  ...["Invalid", "NotAllowed", "QueueMissing", "QueueInactive", "GroupMissing"].map((reason) => [reason, "bad"]),
  ...["Preempting", "Reserved"].map((reason) => [reason, "soon"]),
  ...["Resources", "Cards", "Devices", "NoNodes"].map((reason) => [reason, "room"]),
]);

/** Every status, in the order of a job's life, with its shade. */
export const STATUSES = new Map([
  ["invalid", "bad"],
  ["held", "plain"],
  ["waiting", "room"],
  ["waiting for checks", "soon"],
  ["starting", "soon"],
  ["running", "good"],
  ["running in part", "room"],
  ["repairing", "bad"],
  ["backing off", "room"],
  ["succeeded", "good"],
  ["failed", "bad"],
]);

export const tone = (reason) => TONES.get(reason) ?? "plain";
export const badge = (text, shade = "plain") => h("span.badge", { class: shade }, text);
export const reasonBadge = (reason) => badge(words(reason || "Waiting"), tone(reason));
export const statusBadge = ({ status, reason }) =>
  status === "waiting" ? reasonBadge(reason) : badge(words(status), STATUSES.get(status));
export const quiet = (...content) => h("span.quiet", {}, content);
export const note = (...content) => h("p.note", {}, content);
export const empty = (title, ...hint) => h("div.empty", {}, h("strong", {}, title), h("p", {}, hint));
export const queueLink = (id) => (id ? h("a", { href: href("queues", { queue: id }) }, queueName(id)) : quiet("–"));

export function heading(title, about, ...tools) {
  return h("div.heading", {}, h("div", {}, h("h1", {}, title), h("p", {}, about)), tools);
}

export function card(title, content, aside) {
  return h("section.card", { key: title }, h("header", {}, h("h2", {}, title), aside), content);
}

export function stat(label, value, detail, link) {
  const content = [h("span.label", {}, label), h("strong", {}, value), h("div.quiet", {}, detail)];
  return h(link ? "a.card.stat" : "div.card.stat", { key: label, href: link }, content);
}

export function facts(rows) {
  const row = ([label, value]) => h("div", { key: label }, h("dt", {}, label), h("dd", {}, value));
  return h("dl.facts", {}, rows.filter(([, value]) => value).map(row));
}

/** `segments` maps a shade to its amount. `mark` draws a line across the bar. */
export function meter(label, segments, whole, mark) {
  const share = (value) => `${whole ? Math.min(100, (100 * value) / whole).toFixed(1) : 0}%`;
  const segment = ([shade, value]) => value > 0 && h("i", { class: shade, vars: { size: share(value) } });
  const line = mark > 0 && mark < whole && h("b", { vars: { at: share(mark) } });
  return h(
    "span.meter",
    { role: "img", "aria-label": label, title: label },
    Object.entries(segments).map(segment),
    line,
  );
}

export function legend(labels) {
  const entry = ([shade, label]) => h("span", {}, h("i", { class: shade }), label);
  return h("div.legend", {}, Object.entries(labels).map(entry));
}

/** A column is [title, cell(item), class]. Narrow windows leave out those of the class `extra`. */
export function table(columns, items, key) {
  const head = columns.map(([title, , style]) => h("th", { key: title, scope: "col", class: style }, title));
  const cells = (item) =>
    columns.map(([title, cell, style]) => h("td", { key: title, class: style, "data-title": title }, cell(item)));
  const rows = items.map((item) => h("tr", { key: key(item) }, cells(item)));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows)));
}

export function jobLink(job) {
  const name = h("a.name", { href: jobHref(job) }, job.name);
  return [name, h("div.quiet.small", {}, `${job.kind} in ${job.namespace}`)];
}

export function field(name, label, query, type = "search") {
  const labels = { placeholder: label, "aria-label": label };
  return h("input", {
    key: name,
    name,
    type,
    value: query[name] ?? "",
    maxlength: 320,
    autocomplete: "off",
    ...labels,
  });
}

/** `options` maps each value to its label. The first is the default. */
export function choice(name, label, query, options) {
  const option = ([value, text]) => h("option", { key: value, value }, text);
  return h(
    "select",
    { key: name, name, value: query[name] ?? options[0][0], "aria-label": label },
    options.map(option),
  );
}

export const hiddenJobs = (jobs) =>
  jobs > 0 && note(`Not listed: ${count(jobs, "job")} in namespaces whose pods you may not read.`);

// The API's tokens lead only forwards.
const earlier = new Map();

export function pager(list, query) {
  const skipped = Number(query.skipped) || 0;
  const next = list.continue && hrefWith({ continue: list.continue, skipped: skipped + list.items.length });
  const here = hrefWith({ continue: query.continue, skipped });
  if (next) earlier.set(next, here);
  if (!next && !query.continue) return null;
  const step = (label, to) => (to ? h("a.button", { key: label, href: to }, label) : h("span.button.off", {}, label));
  const range = list.items.length ? `${number(skipped + 1)}–${number(skipped + list.items.length)}` : "None";
  return h(
    "nav.pager",
    { "aria-label": "Pages of the list" },
    quiet(list.total === undefined ? range : `${range} of ${number(list.total)}`),
    step("First", query.continue && hrefWith({})),
    step("Previous", earlier.get(here)),
    step("Next", next),
  );
}
