"""`rouse why`: why a job waits, and what would start it."""

import argparse
from typing import TYPE_CHECKING, NamedTuple

from controlplane.cli import asking
from controlplane.cli.client.errors import Exit, NotFound, Unanswered
from controlplane.cli.display import words
from controlplane.cli.display.screen import Screen
from controlplane.cli.display.why import has_started, show_why
from controlplane.runtime.errors import UserError
from watchers.api.protocol import Object

if TYPE_CHECKING:
    from controlplane.cli.client.rouse import Rouse


class Target(NamedTuple):
    kind: str
    """Empty if only the name was given."""
    name: str


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="*", metavar="KIND/NAME", help="also KIND NAME ..., or a name alone")
    asking.add_namespace_flag(parser, or_all=True)
    asking.add_output_flag(parser)
    asking.add_connection_flags(parser)
    parser.epilog = "It exits with 0 if the job runs, 3 if it waits, and 4 if there is no such job."


def run(options: argparse.Namespace) -> int:
    wanted, namespace = targets(options.job), asking.namespace_of(options)
    answers: list[Object] = []

    async def question(rouse: "Rouse") -> bool:
        for target in wanted:
            try:
                answers.append(await _why(rouse, namespace, target))
            except NotFound as error:
                asking.tell(str(error))
        return rouse.stand_in

    stand_in, screen = asking.ask(asking.caller_of(options), question), Screen()
    if options.output in ("json", "yaml") and answers:
        screen.data(answers[0] if len(wanted) == 1 else {"items": answers}, options.output)
    for index, answer in enumerate(answers):
        if options.output == "name":
            screen.line(words.reference(answer["job"]))
        elif options.output in (None, "wide"):
            if index:
                screen.line()
            show_why(screen, answer, wide=options.output == "wide", stand_in=stand_in)
    if len(answers) < len(wanted):
        return Exit.NOT_FOUND
    return Exit.OK if all(has_started(answer, stand_in=stand_in) for answer in answers) else Exit.WAITS


def targets(arguments: list[str]) -> list[Target]:
    if not arguments:
        raise UserError("name a job, as in rouse why job/train; rouse jobs lists them")
    if not any("/" in argument for argument in arguments):
        kind, *names = arguments if len(arguments) > 1 else ("", *arguments)
        found = [Target(kind, name) for name in names]
    elif all(argument.count("/") == 1 and not argument.startswith("/") for argument in arguments):
        found = [Target(*argument.split("/")) for argument in arguments]
    else:
        raise UserError("write each job as KIND/NAME, or all of them as KIND NAME ...; the namespace goes after -n")
    if any(name in ("", ".", "..") for _, name in found):
        raise UserError("a job's name is missing")
    return found


async def _why(rouse: "Rouse", namespace: str, target: Target) -> Object:
    if not (namespace and target.kind):
        return await _by_name(rouse, namespace, target)
    try:
        return await _exactly(rouse, namespace, *target)
    except NotFound as error:
        raise NotFound(f"{error}{await _did_you_mean(rouse, target.name)}") from None


async def _exactly(rouse: "Rouse", namespace: str, kind: str, name: str) -> Object:
    answer = await rouse.get(f"namespaces/{namespace}/{kind}/{name}/why")
    return answer | {"job": answer.get("job") or {"namespace": namespace, "kind": kind, "name": name}}


async def _by_name(rouse: "Rouse", namespace: str, target: Target) -> Object:
    """Ask about a job by its name alone.

    The server knows the spellings of kinds, so it is asked about each place where a job has this name."""
    jobs = await _named(rouse, namespace, target.name)
    places = dict.fromkeys((job["namespace"], target.kind or job["kind"].lower()) for job in jobs)
    if not places and namespace:
        places = {(namespace, "pod"): None}  # A job's pod has no row of its own.
    answers = []
    for place in places:
        try:
            answers.append(await _exactly(rouse, *place, target.name))
        except NotFound:
            continue
    if len(answers) > 1:
        raise UserError(f"several jobs are named {target.name}: {_as_arguments([each['job'] for each in answers])}")
    if not answers:
        where = f"namespace {namespace}" if namespace else "any namespace that you may see"
        hint = await _did_you_mean(rouse, target.name)
        raise NotFound(f"no {target.kind or 'job'} named {target.name} is known in {where}{hint}")
    return answers[0]


async def _named(rouse: "Rouse", namespace: str, name: str) -> list[Object]:
    listed = await rouse.list("jobs", "namespace", "kind", "name", namespace=namespace, search=name)
    return [job for job in listed["items"] if job["name"] == name]


async def _did_you_mean(rouse: "Rouse", name: str) -> str:
    try:
        alike = (await rouse.get("jobs", search=name))["items"]
    except Unanswered:
        return ""
    alike = [job for job in alike if job["name"] == name] or [job for job in alike if name in job["name"]]
    return f"; did you mean {_as_arguments(alike[:1])}?" if alike else ""


def _as_arguments(jobs: list[Object]) -> str:
    return words.some([f"{words.reference(job)} -n {job['namespace']}" for job in jobs], 5)
