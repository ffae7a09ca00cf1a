"""`rouse what-if`: what would happen if these manifests were applied."""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from controlplane.cli import asking
from controlplane.cli.client.errors import Exit, Unanswered
from controlplane.cli.display import words
from controlplane.cli.display.screen import Cell, Screen, Style, Styled, aligned
from controlplane.runtime.errors import UserError
from watchers.api.protocol import Object
from watchers.manifests import Document, ManifestError, read_paths

if TYPE_CHECKING:
    from controlplane.cli.client.rouse import Rouse

_MOST_NODES = 12
_REFUSED_OBJECT = re.compile(r"object (?P<number>\d{1,9}): (?:[^:]*: (?P<field>\S+): )?")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-f",
        "--filename",
        action="append",
        metavar="PATH",
        help="jobs, queues, nodes or bookings: a file, a folder, or - for standard input; may be repeated",
    )
    parser.add_argument("--remove-node", action="append", metavar="NAME", help="take this node away; may be repeated")
    asking.add_namespace_flag(parser, meaning="the namespace of objects that name none (default: the context's)")
    asking.add_output_flag(parser)
    asking.add_connection_flags(parser)
    parser.epilog = "It changes nothing. It exits with 0 if every job in the files would start, and with 3 if not."


def run(options: argparse.Namespace) -> int:
    documents, namespace = _read(options), asking.namespace_of(options)
    body = {"objects": [document.object for document in documents], "removeNodes": options.remove_node or []}

    async def question(rouse: "Rouse") -> Object:
        user = await rouse.cluster.user() if rouse.cluster else ""
        return await rouse.post("what-if", body | {"user": user}, namespace=namespace)

    try:
        answer = asking.ask(asking.caller_of(options), question)
    except Unanswered as error:
        raise type(error)(_located(str(error), documents), error.details) from None
    screen, jobs = Screen(), answer.get("jobs") or []
    if options.output in ("json", "yaml"):
        screen.data(answer, options.output)
    elif options.output == "name":
        for job in (*(job for job in jobs if job["starts"]), *(answer.get("alsoStart") or ())):
            screen.line(words.reference(job))
    else:
        for job in jobs:
            _show_job(screen, job, wide=options.output == "wide")
        _show_effects(screen, answer, namespace)
    return Exit.OK if all(job["starts"] for job in jobs) else Exit.WAITS


def _read(options: argparse.Namespace) -> list[Document]:
    if not options.filename:
        if options.remove_node:
            return []
        raise UserError("give the manifests with -f, as in rouse what-if -f job.yaml")
    documents = read_paths(options.filename)
    for document in documents:
        metadata = document.object.get("metadata")
        if not isinstance(metadata, dict):
            raise document.error("must be a mapping, with a name", "metadata")
        if options.namespace and (metadata.get("namespace") or options.namespace) != options.namespace:
            raise document.error(f"it differs from -n {options.namespace}", "metadata", "namespace")
    if not documents:
        raise UserError(f"no objects in {', '.join(options.filename)}")
    return documents


def _located(refusal: str, documents: list[Document]) -> str:
    """Return the refusal with its file and line.

    The server knows an object by its number, and its author by file and line."""
    found = _REFUSED_OBJECT.match(refusal)
    if not found or not 0 < int(found["number"]) <= len(documents):
        return refusal
    document = documents[int(found["number"]) - 1]
    steps = (int(step) if step.isdecimal() else step for step in re.findall(r"[^.\[\]]+", found["field"] or ""))
    return str(ManifestError(document.file, document.locate(tuple(steps)), refusal.partition(": ")[2]))


def _show_job(screen: Screen, job: Object, *, wide: bool) -> None:
    evictions = len(job.get("evicts") or ()) + (job.get("otherEvictions") or 0)
    if not job["starts"]:
        decision = Styled("would wait", Style.WARNING)
    elif evictions:
        in_part = all(each.get("keptPods") for each in job["evicts"]) and not job.get("otherEvictions")
        whom = "pods of " * in_part + words.count(evictions, "job")
        decision = Styled(f"would start, by evicting {whom}", Style.WARNING)
    elif job.get("edits"):
        decision = Styled("would get its new pods now" if job.get("placed") else "would keep running", Style.GOOD)
    else:
        decision = Styled("would start now", Style.GOOD)
    reason = Styled(f" ({job['reason']})" if job.get("reason") and not job["starts"] else "", Style.DIM)
    screen.line(Styled(words.reference(job), Style.BOLD), f" in {job['namespace']} ", decision, reason)
    screen.section("Because", [job["message"]] if job.get("message") and not job["starts"] else [])
    screen.section("Queue", [job["queue"]] if job.get("queue") else [])
    screen.section("Nodes", _placement(job.get("placed") or {}, wide))
    screen.section("Evicts", [*_victims(job, job["namespace"])])
    screen.line()


def _victims(effects: Object, namespace: str) -> Iterator[str]:
    def row(victim: Object) -> tuple[str, str]:
        name, kept, again = words.reference(victim, namespace), victim.get("keptPods"), "it would start again at once"
        if kept:
            name += f", {victim['lostPods']} of its {victim['lostPods'] + kept} pods"
            again = "it would get room again at once"
        return name, words.in_local_time(victim.get("why") or "") + f"; {again}" * bool(victim.get("restarts"))

    yield from map(str, aligned([*map(row, effects.get("evicts") or ())]))
    yield from _unseen(effects.get("otherEvictions"))


def _placement(placed: dict[str, str], wide: bool) -> list[Cell]:
    if wide:
        return [*aligned([(node, pod) for pod, node in placed.items()])]
    nodes = [node if pods == 1 else f"{node} ({pods} pods)" for node, pods in Counter(placed.values()).items()]
    return [words.some(nodes, _MOST_NODES)] if nodes else []


def _show_effects(screen: Screen, answer: Object, namespace: str) -> None:
    also = [words.reference(job, namespace) for job in answer.get("alsoStart") or ()]
    if total := len(also) + (answer.get("otherStarts") or 0):
        screen.line(Styled(f"{words.count(total, 'waiting job')} would start", Style.GOOD))
        for entry in (*also, *_unseen(answer.get("otherStarts"))):
            screen.paragraph(entry, "  ")
        screen.line()
    elif not answer.get("jobs"):
        screen.line("No waiting job would start.")
    if evicted := len(answer.get("evicts") or ()) + (answer.get("otherEvictions") or 0):
        screen.line(Styled(f"{words.count(evicted, 'job')} would be evicted, or lose pods", Style.WARNING))
        for entry in _victims(answer, namespace):
            screen.paragraph(entry, "  ")
        screen.line()
    elif not answer.get("jobs"):
        screen.line("No job would be evicted.")
    for note in answer.get("notes") or ():
        screen.paragraph(note, Styled("Note: ", Style.BOLD))
    screen.line(Styled("Nothing was changed.", Style.DIM))


def _unseen(jobs: int | None) -> list[str]:
    return [f"{words.count(jobs, 'job')} in namespaces that you may not see"] if jobs else []
