// The replicas, the ledger that they share, and who schedules what.

import { h } from "../dom.js";
import { count, number, sentence } from "../format.js";
import { badge, card, empty, facts, heading, pager, quiet, table } from "../parts.js";

const COLUMNS = [
  ["Shard", ({ name }) => name],
  ["Replica", ({ owner }) => owner || badge("No owner", "bad")],
  ["Waiting", ({ waiting }) => number(waiting), "number"],
  ["Parked", ({ parked }) => number(parked), "number"],
];

export default {
  tab: "Shards",
  title: () => "Shards",
  load: async (api, { query }) => ({ list: await api.get("shards", { continue: query.continue }) }),
  draw({ list }, { query }) {
    const nothing = empty("No shard has work", "A shard is listed while jobs wait in it.");
    const shards = list.items.length ? table(COLUMNS, list.items, ({ name }) => name) : nothing;
    return [
      heading("Shards", "Jobs are divided among the replicas by queue, or else by namespace."),
      h("div.replicas", {}, list.replicas.map(replica), ledger(list.ledger)),
      card("Who schedules what", [shards, pager(list, query)], quiet(count(list.total, "shard"))),
    ];
  },
};

function replica({ name, role, self, shards, waiting }) {
  const rows = [
    ["Role", badge(sentence(role), role === "active" ? "good" : "plain")],
    ["Shards", number(shards)],
    ["Waiting jobs", number(waiting)],
  ];
  return card(name, facts(rows), self && badge("Serves this page", "quota"));
}

function ledger({ kind, epoch, up, fallback }) {
  const usual = up ? badge("Up", "good") : badge("Redis is away: about to fall back", "bad");
  const state = fallback ? badge(up ? "About to return to Redis" : "Redis is away: fallen back", "soon") : usual;
  return card(
    "Ledger",
    facts([
      ["State", state],
      ["Kept in", sentence(kind)],
      ["Epoch", epoch && h("code", {}, epoch)],
    ]),
  );
}
