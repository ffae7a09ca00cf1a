"""The later scenes: teams share queues, and ask Rouse questions with its own commands."""

import re

import yaml

from cache.model.decision import Reason
from controlplane.cli.client.errors import Exit
from controlplane.cli.demo.collector import tree
from controlplane.cli.demo.scenes import GPU_NODES, SCHEDULER_NAMES
from controlplane.cli.demo.stage import Scene, Stage
from controlplane.sandbox import manifests, teams
from controlplane.sandbox.network import get

REPORT = "report.html"
WAITING = teams.job("vision", "segment", pods=2, gpus=8, hours=4)

_QUOTAS = {"vision": 24, "speech": 32, "search": 8}  # GPUs
_POOL_NODES = sum(_QUOTAS.values()) // 8
_RUNNING = (
    teams.job("vision", "detect", pods=3, gpus=8, hours=6),
    teams.job("speech", "transcribe", pods=2, gpus=8, hours=2),
    teams.job("search", "index", pods=2, gpus=3, hours=1),
)
_FAILING = _RUNNING[1]
_BORROWING = teams.job("vision", "caption", pods=1, gpus=8, hours=3)
_MISDIRECTED = teams.job("search", "rerank", pods=1, gpus=1, hours=1, queue="gpu")
_PROPOSED = teams.job("speech", "diarize", pods=2, gpus=8, hours=5)
_METRICS = re.compile(r'rouse_(evaluations|wakes|binds)_total |rouse_queue_(nominal|used|borrowed)\{.*/vision".*/gpu"')


async def _borrow(stage: Stage) -> None:
    await manifests.create_all(stage.api, [*teams.pool(_POOL_NODES, GPU_NODES), *teams.queues(_QUOTAS)])
    stage.say(f"{sum(_QUOTAS.values())} more GPUs, under Kueue's queues. vision borrows what speech leaves idle.")
    # In turn, so that it is known who borrows and who waits.
    for jobs, reason in (
        (_RUNNING, None),
        ([_BORROWING], None),
        ([WAITING], Reason.QUOTA),
        ([_MISDIRECTED], Reason.QUEUE_MISSING),
    ):
        await manifests.create_all(stage.api, jobs)
        for job in jobs:
            await stage.settled(job, reason)
    await stage.rouse("queues")
    await stage.rouse("jobs", "-A")
    await stage.rouse("nodes")


async def _why(stage: Stage) -> None:
    await stage.rouse("why", "job/segment", "-n", "vision", exits=(Exit.OK, Exit.WAITS))


async def _what_if(stage: Stage) -> None:
    (stage.folder / "diarize.yaml").write_text(yaml.safe_dump(_PROPOSED))
    stage.say("speech wants its quota back, for 2 pods x 8 GPUs")
    await stage.rouse("what-if", "-f", "diarize.yaml")


async def _simulate(stage: Stage) -> None:
    await stage.rouse("snapshot", "snapshot.yaml", *(f"--scheduler-name={name}" for name in SCHEDULER_NAMES))
    await stage.rouse("simulate", "snapshot.yaml", "diarize.yaml", "--report", REPORT)
    stage.require((stage.folder / REPORT).exists(), "the simulator wrote no report")
    stage.say(f"the report, with plots: {(stage.folder / REPORT).as_uri()}")


async def _repair(stage: Stage) -> None:
    async def on_other_nodes() -> list[str] | None:
        nodes = (await stage.answer(_FAILING)).get("nodes") or []
        return nodes if len(nodes) == len(before) and lost not in nodes else None

    lost, *_ = before = (await stage.answer(_FAILING))["nodes"]
    await manifests.create_all(stage.api, teams.pool(1, GPU_NODES + _POOL_NODES))
    stage.say(f"transcribe runs on {', '.join(before)}, and {lost} stops answering")
    await manifests.patch(stage.api, manifests.node(lost), {"metadata": {"annotations": {manifests.DOWN: "true"}}})
    after = await stage.until(on_other_nodes, "transcribe to be repaired")
    stage.require(len({*before} & {*after}) == len(before) - 1, "the pods that survived were moved")
    stage.say(f"transcribe runs on {', '.join(after)}: only the lost pod was replaced")
    await stage.rouse("usage")


async def _observe(stage: Stage) -> None:
    trace_id = (await stage.answer(stage.gangs["large"][0]))["traceId"]

    async def whole() -> bool:
        return any(not span.parent_span_id for span in stage.collector.spans(trace_id))

    await stage.until(whole, "the trace of gang large")
    stage.say(f"trace {trace_id} of the gang large, as received over OTLP:")
    for line in tree(stage.collector.spans(trace_id)):
        stage.say(line)
    stage.say("")
    stage.say(f"some of {stage.replicas[0].url}/metrics:")
    _, page = await get(f"{stage.replicas[0].url}/metrics")
    for line in page.splitlines():
        if _METRICS.match(line) and float(line.rpartition(" ")[2]):
            stage.say(line)


async def _dashboard(stage: Stage) -> None:
    for replica in stage.replicas:
        status, _ = await get(f"{replica.url}/")
        stage.require(status == 200, f"{replica.url}/ answered {status}")
        stage.say(f"{replica.url}/")
    for index, replica in enumerate(stage.replicas):
        # Only the replica that schedules it knows its wakes.
        if "rejected" in {moment["event"] for moment in (await stage.answer(WAITING, index))["timeline"]}:
            stage.say(f"the page of segment, with its timeline: {replica.url}/#/jobs/vision/Job/segment")


QUESTIONS = (
    Scene("Teams borrow idle quota", _borrow),
    Scene("Anyone can ask why a job waits, when it will start, and what would change that", _why),
    Scene("What-if tries a job against the live cluster, and changes nothing", _what_if),
    Scene("The simulator plays a snapshot on into the future", _simulate),
    Scene("A job that loses a node is repaired, and its other pods go on", _repair),
    Scene("Each job has a trace, and each queue has metrics", _observe),
    Scene("Every replica serves a live dashboard", _dashboard),
)
