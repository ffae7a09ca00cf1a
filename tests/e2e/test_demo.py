"""`rouse demo`, run as a user runs it."""

import json
import os
import re
import signal
import sys

import pytest

from controlplane.cli.demo.show import SCENES, play
from controlplane.cli.demo.stage import SceneError, Stage
from controlplane.sandbox import manifests
from controlplane.sandbox.folders import PREFIX
from controlplane.sandbox.network import get
from controlplane.sandbox.process import Process
from tests.support.processes import alive, descendants
from tests.support.waiting import eventually

SHOWN = (
    "Insufficient nvidia.com/gpu",
    " 0 evaluations",
    r"large [^\n]* bound on gpu-",
    r"rouse queues",
    r"job/segment +Waiting +Quota",
    "6 nvidia.com/gpu",
    r"job/diarize[^\n]* would start",
    "job/caption",
    "rouse simulate",
    "vision/segment-0 +gpu-",
    r"- rejected",
    r"- bound",
    r"rouse_queue_borrowed\S* 8",
    "/#/jobs/vision/Job/segment",
)


async def test_it_plays_every_scene_and_leaves_nothing(binaries, tmp_path):
    command = [sys.executable, "-m", "controlplane.cli", "demo", "--stay"]
    demo = Process("demo", command, tmp_path, {**os.environ, "TMPDIR": str(tmp_path)})
    try:
        await eventually(lambda: SCENES[0].title in demo.log or demo.ended_unasked, "it begins", 200)
        children = descendants(demo.pid)
        await eventually(lambda: "The logs are in" in demo.log or demo.ended_unasked, "it gives directions", 200)
        assert not demo.ended_unasked, demo.log
        await follow_directions(demo.log, tmp_path)
        demo.signal(signal.SIGINT)
        assert await demo.wait(200) == 0, demo.log
    finally:
        demo.kill()
    assert re.findall(r"^\d+\. (.*)$", demo.log, re.MULTILINE) == [scene.title for scene in SCENES]
    assert re.search(".*".join(SHOWN), demo.log, re.DOTALL), demo.log
    assert not any(map(alive, children))
    assert not list(tmp_path.glob(f"{PREFIX}*"))


async def follow_directions(log, folder):
    script = "\n".join(re.findall(r"^  ((?:export|alias|kubectl|rouse) .*)$", log, re.MULTILINE))
    shell = Process("shell", ["/bin/sh", "-ec", script], folder, {"HOME": str(folder)})
    assert await shell.wait(90) == 0, shell.log
    assert re.search(r"(?s)job/segment +Waiting +Quota.*QuotaReserved", shell.log)
    answers = [await get(url) for url in re.findall(r"^  (?:curl )?(http\S+)$", log, re.MULTILINE)]
    assert [status for status, _ in answers] == [200, 200, 200]
    assert json.loads(answers[1][1])["state"] == "Parked"


async def test_a_scene_that_does_not_happen_is_named(cluster):
    sandbox = cluster.sandbox
    stage = Stage(sandbox, [], None, patience=0.3)
    stage.gangs["train"] = [manifests.pod("waits", spec={"schedulerName": "absent"})]
    await manifests.create_all(sandbox.api, stage.gangs["train"])
    try:
        with pytest.raises(SceneError, match=r"scene 1 of the demo did not happen: .* gang train to be bound"):
            await play(stage, [SCENES[0]._replace(play=lambda stage: stage.bound("train"))])
    finally:
        await manifests.delete(sandbox.api, stage.gangs["train"][0])
