"""`rouse demo`, run as a user runs it."""

import json
import os
import re
import signal
import sys

import pytest

from controlplane.demo.scenes import SCENES
from controlplane.demo.show import play
from controlplane.demo.stage import SceneError, Stage
from controlplane.sandbox import manifests
from controlplane.sandbox.folders import PREFIX
from controlplane.sandbox.network import get
from controlplane.sandbox.process import Process
from tests.support.processes import alive, descendants
from tests.support.waiting import eventually


@pytest.mark.parametrize("stay", [False, True], ids=["ending", "staying"])
async def test_it_plays_every_scene_and_leaves_nothing(binaries, tmp_path, stay):
    command = [sys.executable, "-m", "controlplane.cli", "demo", *["--stay"] * stay]
    demo = Process("demo", command, tmp_path, {**os.environ, "TMPDIR": str(tmp_path)})
    try:
        await eventually(lambda: SCENES[0].title in demo.log or demo.ended_unasked, "it begins", 200)
        children = descendants(demo.pid)
        if stay:
            await eventually(lambda: "The logs are in" in demo.log or demo.ended_unasked, "it gives directions", 90)
            await follow_directions(demo.log, tmp_path)
            demo.signal(signal.SIGINT)
        assert await demo.wait(90) == 0, demo.log
    finally:
        demo.kill()
    assert re.findall(r"^\d+\. (.*)$", demo.log, re.MULTILINE) == [scene.title for scene in SCENES]
    assert re.search(r"(?s)Insufficient nvidia.com/gpu.* 0 evaluations.*large .* bound on gpu-", demo.log)
    assert not any(map(alive, children))
    assert not list(tmp_path.glob(f"{PREFIX}*"))


async def follow_directions(log, folder):
    script = "\n".join(re.findall(r"^  ((?:alias|kubectl) .*)$", log, re.MULTILINE))
    shell = Process("shell", ["/bin/sh", "-ec", script], folder, {"HOME": str(folder)})
    assert await shell.wait(90) == 0, shell.log
    assert "PodScheduled" in shell.log
    answers = [await get(url) for url in re.findall(r"^  curl (\S+)$", log, re.MULTILINE)]
    assert [status for status, _ in answers] == [200, 200]
    assert json.loads(answers[0][1])["state"] == "Parked"


async def test_a_scene_that_does_not_happen_is_named(cluster):
    sandbox = cluster.sandbox
    stage = Stage(sandbox, [], patience=0.3)
    stage.gangs["train"] = [manifests.pod("waits", spec={"schedulerName": "absent"})]
    await manifests.create_all(sandbox.api, stage.gangs["train"])
    try:
        with pytest.raises(SceneError, match=r"scene 1 of the demo did not happen: .* gang train to be bound"):
            await play(stage, [SCENES[0]._replace(play=lambda stage: stage.bound("train"))])
    finally:
        await manifests.delete(sandbox.api, stage.gangs["train"][0])
