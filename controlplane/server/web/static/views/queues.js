// The queue tree, and one queue in full.

import { h } from "../dom.js";
import { amount, amounts, number, queueName, resourceName, sum } from "../format.js";
import { badge, card, empty, facts, field, heading, note, queueLink, quiet, table } from "../parts.js";
import { href, hrefWith } from "../route.js";
import { quota, quotaLegend, sorted } from "./quota.js";

const MOST_ROWS = 300;

export default {
  tab: "Queues",
  title: ({ query }) => (query.queue ? `Queue ${queueName(query.queue)}` : "Queues"),
  load: (api) => api.all("queues"),
  draw({ items }, { query }) {
    const about =
      "What each queue uses of its quota, and what it borrows. A share is the part borrowed, over the weight.";
    const shown = matching(items, query.search ?? "");
    const tree = table(columns(query), shown.slice(0, MOST_ROWS), ({ id }) => id);
    return [
      heading("Queues", about, field("search", "Search queues", query)),
      query.queue &&
        details(
          items.find(({ id }) => id === query.queue),
          query.queue,
          items,
        ),
      shown.length ? card("Tree", h("div.tree", {}, tree), quotaLegend()) : nothing(items),
      shown.length > MOST_ROWS &&
        note(`The first ${MOST_ROWS} of ${number(shown.length)} queues. Search for the others.`),
    ];
  },
};

function nothing(queues) {
  if (queues.length) return empty("No queue matches", "The search looks at names.");
  return empty("No queues", "Work that names no queue is unlimited. Kueue's, Volcano's and ACK's queues appear here.");
}

/** With their ancestors, so that the result is still a tree. */
function matching(queues, search) {
  const kept = new Set();
  for (const { id, name, parent } of queues.toReversed()) {
    if (kept.has(id) || name.toLowerCase().includes(search.toLowerCase())) kept.add(id).add(parent);
  }
  return queues.filter(({ id }) => kept.has(id));
}

function columns(query) {
  const name = (queue) =>
    h(
      "div.branch",
      { class: queue.depth > 0 && "child", vars: { depth: queue.depth } },
      h(
        "a.name",
        { href: hrefWith({ queue: queue.id }), "aria-current": queue.id === query.queue && "true" },
        queue.name,
      ),
      !queue.active && badge("Inactive", "bad"),
      queue.resources.some(({ borrowed }) => borrowed > 0) && badge("Borrowing", "room"),
      queue.resources.some(({ lent }) => lent > 0) && badge("Lending", "soon"),
      h("div.quiet.small", {}, queue.kind),
      queue.problem && h("div.problem.small", {}, queue.problem),
    );
  const use = ({ resources }) => {
    const several = new Set(resources.map(({ flavor }) => flavor)).size > 1;
    return resources.length ? sorted(resources).map((each) => quota(each, several)) : quiet("No limits");
  };
  const jobs = (state) => (queue) => {
    const link = href("jobs", { queue: queue.id, state });
    return queue[state] ? h("a", { href: link }, number(queue[state])) : quiet("0");
  };
  return [
    ["Queue", name],
    ["Use / quota", use, "wide"],
    ["Weight", ({ weight }) => figure(weight), "number extra"],
    ["Share", ({ share }) => figure(share), "number"],
    ["Running", jobs("running"), "number"],
    ["Waiting", jobs("waiting"), "number"],
  ];
}

const figure = (value) => (typeof value === "number" ? number(value) : quiet("–"));

/** The other queues without children in its tree that have some `part` of a resource of which it has some `own`. */
function partners(queue, queues, own, part) {
  const byId = new Map(queues.map((each) => [each.id, each]));
  const parents = new Set(queues.map(({ parent }) => parent));
  const path = (each) => (each ? [each.id, ...path(byId.get(each.parent))] : []);
  const key = ({ flavor, resource }) => `${flavor} ${resource}`;
  const keys = new Set(queue.resources.filter((row) => row[own] > 0).map(key));
  const isOther = (each) => path(each).at(-1) === path(queue).at(-1) && !path(each).includes(queue.id);
  const said = (each) => {
    const rows = each.resources.filter((row) => row[part] > 0 && keys.has(key(row)));
    const totals = Object.entries(Object.groupBy(rows, ({ resource }) => resource));
    const much = amounts(Object.fromEntries(totals.map(([name, alike]) => [name, sum(alike.map((row) => row[part]))])));
    return rows.length > 0 && h("div", { key: each.id }, queueLink(each.id), quiet(` ${part} ${much}`));
  };
  const found = keys.size ? queues.filter((each) => !parents.has(each.id) && isOther(each)).map(said) : [];
  return found.some(Boolean) && found;
}

function details(queue, id, queues) {
  const close = h("a", { href: hrefWith({ queue: "" }), "data-reveal": id }, "Close");
  if (!queue) return card(id, empty("No such queue", "It has been deleted, or was never made."), close);
  const said = (name, otherwise) => (row) => (row[name] === null ? quiet(otherwise) : amount(row.resource, row[name]));
  const resources = [
    ["Resource", ({ resource }) => resourceName(resource)],
    ["Flavor", ({ flavor }) => flavor || quiet("–")],
    ["Used", said("used"), "number"],
    ["Quota", said("nominal", "none"), "number"],
    ["Borrowed", said("borrowed"), "number"],
    ["Reserved", said("held"), "number"],
    ["Lent", (row) => `${said("lent")(row)} of ${said("lendable")(row)}`, "number"],
    ["Limit", said("limit", "none"), "number"],
  ];
  const localQueues = [
    ["Local queue", ({ namespace, name }) => `${namespace}/${name}`],
    ["Used", ({ used }) => amounts(used)],
    ["Running", ({ running }) => number(running), "number"],
    ["Waiting", ({ waiting }) => number(waiting), "number"],
  ];
  const content = [
    facts([
      ["Problem", queue.problem],
      ["Parent", queue.parent && queueLink(queue.parent)],
      ["Borrows from", partners(queue, queues, "borrowed", "lent")],
      ["Lends to", partners(queue, queues, "lent", "borrowed")],
    ]),
    queue.resources.length > 0 && table(resources, sorted(queue.resources), (row) => `${row.flavor} ${row.resource}`),
    queue.localQueues.length > 0 && table(localQueues, queue.localQueues, (row) => `${row.namespace}/${row.name}`),
  ];
  return card(`${queue.kind} ${queue.name}`, content, close);
}
