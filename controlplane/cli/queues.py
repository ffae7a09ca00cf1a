"""`rouse queues`: the tree, with use, borrowing and shares."""

import argparse
from collections.abc import Iterator

from controlplane.cli import asking
from controlplane.cli.client.errors import Exit, NotFound
from controlplane.cli.display import words
from controlplane.cli.display.screen import NONE, Style, Styled
from controlplane.cli.listing import Row, or_none, show_list
from controlplane.runtime.errors import suggest
from watchers.api.protocol import Object

_BAR = 10
_QUOTA_COLUMNS = ("RESOURCE", "USED", "NOMINAL", "BORROWED", "LIMIT", "USE")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("queue", nargs="*", metavar="[KIND/]NAME", help="only these, and the queues below them")
    asking.add_namespace_flag(parser, or_all=True, meaning="list this namespace's local queues too")
    asking.add_table_flags(parser)
    asking.add_connection_flags(parser)


def run(options: argparse.Namespace) -> int:
    answer = asking.ask(asking.caller_of(options), lambda rouse: rouse.list("queues", "id"))
    queues = _subtrees(answer["items"], options.queue) if options.queue else answer["items"]
    show_list(
        options,
        answer | {"items": queues, "total": len(queues)},
        name=words.reference,
        rows=lambda queues: _Tree(queues, options).rows(),
        if_empty="no queues, so all work is unlimited",
    )
    if options.output in (None, "wide"):
        for queue in queues:
            if queue.get("problem"):
                asking.tell(f"{words.reference(queue)}: {queue['problem']}")
    return Exit.OK


def no_such_queue(name: str, known: list[str]) -> NotFound:
    near = suggest(name, known) if known else ""
    return NotFound(f"no queue {name}" + (f"; {near}" if near.endswith("?") else ""))


def _subtrees(queues: list[Object], names: list[str]) -> list[Object]:
    chosen = set()
    for name in names:
        if not (named := {each["id"] for each in queues if name.lower() in (each["name"].lower(), each["id"].lower())}):
            raise no_such_queue(name, [each["name"] for each in queues])
        chosen |= named
    for queue in queues:
        if queue.get("parent") in chosen:
            chosen.add(queue["id"])
    return [queue for queue in queues if queue["id"] in chosen]


class _Tree:
    def __init__(self, queues: list[Object], options: argparse.Namespace) -> None:
        self._wide = options.output == "wide"
        self._all_local = options.all_namespaces or (self._wide and not options.namespace)
        self._namespace = options.namespace
        self._flavors = len({each.get("flavor") for queue in queues for each in queue.get("resources") or ()}) > 1
        known = {queue["id"] for queue in queues}
        self._children: dict[str | None, list[Object]] = {}
        for queue in queues:
            self._children.setdefault(queue["parent"] if queue.get("parent") in known else None, []).append(queue)

    def rows(self) -> list[Row]:
        rows: list[Row] = []
        # A stack, since a tree may be deeper than Python recurses.
        stack = [(root, "", "") for root in reversed(self._children.get(None, []))]
        while stack:
            queue, branch, trunk = stack.pop()
            below = [*self._children.get(queue.get("id", ""), ()), *self._local_queues(queue)]
            rows += self._queue_rows(queue, branch, trunk + ("│" if below else ""))
            for index, child in enumerate(reversed(below)):
                stack.append((child, trunk + ("├─ " if index else "└─ "), trunk + ("│  " if index else "   ")))
        return rows

    def _local_queues(self, queue: Object) -> Iterator[Object]:
        for local in queue.get("localQueues") or ():
            if self._all_local or local["namespace"] == self._namespace:
                used = [{"resource": name, "used": used} for name, used in (local.get("used") or {}).items() if used]
                yield local | {"kind": "LocalQueue", "resources": used}

    def _queue_rows(self, queue: Object, branch: str, trunk: str) -> Iterator[Row]:
        inactive = queue.get("active") is False
        name = branch + words.reference(queue, "") + (" (inactive)" if inactive else "")
        head: Row = {
            "QUEUE": Styled(name, Style.BAD if inactive else Style.PLAIN),
            "WAITING": Styled(or_none(queue.get("waiting")), Style.WARNING if queue.get("waiting") else Style.PLAIN),
            "RUNNING": or_none(queue.get("running")),
            "WEIGHT": _figure(queue.get("weight")),
            "SHARE": _figure(queue.get("share")),
        }
        quotas = sorted(queue.get("resources") or (), key=lambda quota: words.resource_order(quota["resource"]))
        yield head | (self._quota_cells(quotas[0]) if quotas else dict.fromkeys(_QUOTA_COLUMNS, NONE))
        for quota in quotas[1:]:
            yield {**dict.fromkeys(head, ""), "QUEUE": trunk, **self._quota_cells(quota)}

    def _quota_cells(self, quota: Object) -> Row:
        resource = quota["resource"]

        def shown(field: str) -> str:
            return NONE if quota.get(field) is None else words.amount(resource, quota[field])

        flavored = quota.get("flavor") and (self._flavors or self._wide)
        return {
            "RESOURCE": f"{resource} ({quota['flavor']})" if flavored else resource,
            "USED": shown("used"),
            "NOMINAL": shown("nominal"),
            "BORROWED": Styled(shown("borrowed"), Style.WARNING if quota.get("borrowed") else Style.PLAIN),
            "LIMIT": shown("limit"),
            "USE": _bar(quota.get("used") or 0, quota.get("nominal") or 0),
        }


def _figure(value: object) -> str:
    return words.number(value, 2) if isinstance(value, int | float) else or_none(value)


def _bar(used: float, nominal: float) -> Styled:
    if not nominal:
        return Styled(NONE)
    filled = min(_BAR, max(round(_BAR * used / nominal), used > 0))
    text = f"{'█' * filled}{'░' * (_BAR - filled)} {used / nominal:.0%}"
    return Styled(text, Style.WARNING if used > nominal else Style.PLAIN)
