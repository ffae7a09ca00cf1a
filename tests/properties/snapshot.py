"""A view's contents in a form that does not depend on the order of events, and a search for what is left behind."""

from cache.model.selectors import NODE_NAME


def snapshot(state):
    nodes, storage = state.nodes, state.storage

    def by_name(per_row):
        return {nodes.names[row]: count for row, count in per_row.items()}

    def by_key(groups):
        return {key: by_name(per_row) for key, per_row in groups.items()}

    def column(key):
        values, codes = list(nodes.traits.label(key).code_of), nodes.traits.label(key).codes
        return {name: values[codes[row]] for name, row in nodes.rows.items()}

    label_keys = {NODE_NAME, *(key for node in nodes.traits.nodes if node for key in node.labels)}
    return {
        "pods": {uid: pod.matches for uid, pod in state.pods.items()},
        "free": {
            (key, name): int(free[row])
            for key, free in nodes.free.items()
            for name, row in nodes.rows.items()
            if free[row]
        },
        "labels": {key: column(key) for key in label_keys},
        "soft taints": nodes.traits.soft_tainted,
        "ports": {
            (port, nodes.names[row], at): n for port, held in state.ports.items() for (row, at), n in held.items()
        },
        "census": {
            query: (tally.declarers, by_name(tally.selected), by_key(tally.repelling), by_key(tally.attraction))
            for query, tally in state.affinity.tallies.items()
        },
        "storage": [
            {key: dict(inner) for key, inner in index.items()}
            for index in (storage.users, storage.promises, storage.promised_volumes, storage.volumes_by_claim)
        ],
        "headroom": {driver: set(storage.short_of(driver, 3)) for driver in ("disk.example.com",)},
        "gangs": {
            key: (
                gang.rule,
                gang.job_key,
                {status: dict(roles) for status, roles in gang.counts.items()},
                {k: set(pods) for k, pods in gang.waiting.items()},
            )
            for key, gang in state.gangs.by_key.items()
        },
        "claims": (dict(state.reservations.assumed), dict(state.reservations.outdated)),
    }


_PARTS = ("cache.state", "cache.backlog", "controlplane.scheduler")
# These are bounded by a multiple of what once existed at one time, and are compacted as they are used.
_BOUNDED = ("code_of", "_heap", "_spare_rows", "_sizes", "reached", "history", "charged", "on_change")
_BOUNDED += ("meter", "run_times", "health", "_news", "on_configure", "unreviewed")
_OF_TABLES = ("_turns", "_tables", "_pods_by_label", "_labels")


def leftovers(part, path="", seen=None):
    """The path of every container that still holds something."""
    seen = set() if seen is None else seen
    if id(part) in seen or path.endswith(_BOUNDED):
        return []
    seen.add(id(part))
    if type(part).__module__.startswith(_PARTS):
        fields = getattr(part, "__slots__", None) or vars(part)
        return [found for field in fields for found in leftovers(getattr(part, field), f"{path}.{field}", seen)]
    if path.endswith(_OF_TABLES):
        return [found for key, each in part.items() for found in leftovers(each, f"{path}[{key}]", seen)]
    return [path] if isinstance(part, dict | set | list) and (any(part) if isinstance(part, list) else part) else []
