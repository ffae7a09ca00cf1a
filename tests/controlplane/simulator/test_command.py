import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import sync_playwright

from controlplane.cli import simulate
from controlplane.cli.main import main
from controlplane.cli.simulation.page import page_of
from controlplane.cli.simulation.progress import progress_bar
from controlplane.cli.simulation.text import text_of
from controlplane.kube.writers.timestamps import stamp
from controlplane.runtime.settings import Settings
from controlplane.simulator.header import Header
from controlplane.simulator.snapshot import take_snapshot
from tests.support.bench_objects import gang, node, pod
from tests.support.bench_queues import kueue
from tests.support.simulated import at, job, simulated, whole

NODE = "apiVersion: v1\nkind: Node\nmetadata: {name: one}\nstatus: {capacity: {cpu: 4, memory: 1e9}}\n---\n"
POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\n"
POD += "spec:\n  containers:\n  - name: c\n    resources:\n      limits: {cpu: 3}\n"


@pytest.fixture
def rouse(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(simulate, "configure_logging", lambda *_: None)
    monkeypatch.setattr(simulate.gc, "set_threshold", lambda *_: None)

    def run(text, *flags):
        (tmp_path / "f.yaml").write_text(text)
        status = main(["simulate", str(tmp_path / "f.yaml"), "-o", "json", *flags])
        out, error = capsys.readouterr()
        return json.loads(out) if status == 0 else error

    return run


def test_the_api_servers_defaults_apply(rouse):
    outcome = rouse(f"{NODE}{POD}---\n{POD.replace('name: p', 'generateName: p-')}")
    assert (outcome["placed"], list(outcome["waiting"])) == ({"default/p": "one"}, ["default/p-00001"])
    assert list(rouse(NODE + POD, "-n", "team")["placed"]) == ["team/p"]
    assert rouse(NODE + POD, "--scheduler-name", "rouse")["placed"] == {}


def test_limit_ranges_and_runtime_classes_add_to_a_pod(rouse):
    limits = "apiVersion: v1\nkind: LimitRange\nmetadata: {name: l}\n"
    limits += "spec: {limits: [{type: Container, default: {memory: 5e8}}]}\n---\n"
    runtime = (
        "apiVersion: node.k8s.io/v1\nkind: RuntimeClass\nmetadata: {name: r}\noverhead: {podFixed: {cpu: 1}}\n---\n"
    )
    use = rouse(NODE + limits + runtime + POD + "  runtimeClassName: r\n")["utilisation"]
    assert (use["cpu"]["atEnd"], use["memory"]["atEnd"]) == (1, 0.5)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("cpu: 3", "cpu: 3GB", "line 13: Pod 'p': spec.containers[0].resources.limits.cpu: '3GB' is not a quantity"),
        (
            "resources:",
            "resource:",
            "line 12: Pod 'p': spec.containers[0].resource: is not a field; did you mean resources?",
        ),
        ("limits: {cpu: 3}", "cpu: 3", "line 13: Pod 'p': spec.containers[0].resources.cpu: is not a field"),
        ("spec:", "spec:\n  tolerations: [x]", "line 10: Pod 'p': spec.tolerations[0]: 'x' is not a mapping"),
        (
            "    resources:\n      limits",
            "    limits",
            "line 12: Pod 'p': spec.containers[0].limits: is not a field",
        ),
        ("spec:", "nodeSelector: {a: b}\nspec:", "line 9: Pod 'p': nodeSelector: is not a field here"),
        ("spec:", "labels: {a: b}\nspec:", "line 9: Pod 'p': labels: is not a field here; it goes under metadata"),
        ("cpu: 3", "cpu: [3]", "line 13: Pod 'p': spec.containers[0].resources.limits.cpu: [3] is not a quantity"),
        ("{name: p}", "{}", "line 8: Pod: metadata.name: is missing"),
        ("{name: p}", "{name: p, creationTimestamp: noon}", "line 8: Pod 'p': metadata.creationTimestamp: 'noon'"),
        ("kind: Pod", "kind: pods", "line 7: pods 'p': kind: is not one that Rouse reads; did you mean Pod of v1?"),
        ("  - name", "    name", "line 10: Pod 'p': spec.containers: "),
        ("capacity: {cpu: 4, memory: 1e9}", "", "line 4: Node 'one': status: has neither"),
        (
            "status: {cap",
            "spec: {taints: [{key: a, effect: Never}]}\nstatus: {cap",
            "line 4: Node 'one': spec.taints[0].effect",
        ),
    ],
)
def test_a_wrong_object_is_named_with_its_line(rouse, old, new, said):
    assert f"f.yaml, {said}" in rouse((NODE + POD).replace(old, new))


def test_a_snapshot_has_a_version_a_length_and_its_own_scheduler_names(rouse):
    objects = whole(node("n"), pod("a", schedulerName="mine"), pod("b", schedulerName="default-scheduler"))
    lines = [json.dumps(each) for each in (Header(1_900_000_000, ("mine",)).spelt(3), *objects)]
    assert rouse("\n".join(lines))["placed"] == {"ns/a": "n"}
    assert "says 3, and the file has only 2" in rouse("\n".join(lines[:-1]))
    assert "reads only rouse.scheduler/v1" in rouse("\n".join(lines).replace("scheduler/v1", "scheduler/v2"))


def test_invalid_work_waits_and_a_note_gives_its_line(rouse):
    outcome = rouse(NODE + POD + "  tolerations: [{key: a, operator: Exist}]\n")
    assert outcome["waiting"]["default/p"]["reason"] == "Invalid"
    assert "f.yaml, line 6: Pod 'p': " in outcome["notes"][-1] and "'Exist'" in outcome["notes"][-1]


def test_a_real_kind_that_shares_its_name_with_another_is_skipped(rouse):
    outcome = rouse(NODE + "{apiVersion: kubeflow.org/v1, kind: MPIJob, metadata: {name: m}}")
    assert outcome["skipped"][0]["what"] == "MPIJob (kubeflow.org/v1)"


@pytest.mark.parametrize("sign", ["leases", "nodepools", "nothing"])
def test_a_snapshot_records_an_autoscaler(rouse, sign):
    spec = {"holderIdentity": "x", "renewTime": stamp(time.time()), "leaseDurationSeconds": 600}
    lease = {"metadata": {"namespace": "kube-system", "name": "cluster-autoscaler"}, "spec": spec}

    class Cluster:
        async def call(self, method, path, **_):
            return {"kind": "List", "items": [lease] if path.endswith(f"/{sign}") else []}

    with ThreadPoolExecutor(1) as pool:
        header, _ = pool.submit(asyncio.run, take_snapshot(Cluster(), Settings())).result()
    text = json.dumps([header.spelt(0), *whole(node("n", 1), kueue("q", 9), job("j", 4, queue="q"))])
    runs = rouse(text), rouse(text, "--autoscaling", "off")
    assert ["annotate" in each["waiting"]["ns/j"]["message"] for each in runs] == [sign == "nothing", True]


def test_every_run_gives_the_same_bytes_and_needs_nothing_of_unix():
    work = [at(7 * n, job(f"j{n}", 1 + n % 3, 1 + n % 2, queue="ab"[n % 2], lasts=30 + n)) for n in range(12)]
    objects = whole(
        [node(f"n{n}") for n in range(3)], kueue("a", 4, cohort="c"), kueue("b", 4, cohort="c"), work, gang("g", 3)
    )
    absent = "import sys; sys.modules.update(dict.fromkeys(('uvloop', 'resource', 'rattler', 'pty', 'termios')))"
    command = [sys.executable, "-c", f"{absent}; from controlplane.cli.main import main; sys.exit(main())"]
    runs = [
        subprocess.run(
            [*command, "simulate", "-", "-o", "json"],
            input=json.dumps(objects).encode("utf-16"),
            env=os.environ | {"PYTHONHASHSEED": seed},
            capture_output=True,
            check=True,
        )
        for seed in "12"
    ]
    assert (runs[0].stdout, runs[0].stderr) == (runs[1].stdout, b"")
    assert len(json.loads(runs[0].stdout)["placed"]) == 21


def test_the_progress_bar_shows_only_on_a_terminal(monkeypatch, capsys):
    with progress_bar() as progress:
        assert progress is None
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("controlplane.cli.simulation.progress._AFTER", 0)
    with progress_bar() as progress:
        progress(3, 8, 7200)
    assert "jobs started by 2h" in capsys.readouterr().err


def _with_odd_names():
    odd = "<img\x1bsrc=x>"
    work = job("<b>a", 4, lasts=60), job("<b>b", 4), pod("c", schedulerName=odd), pod("d", more={f"a/{odd}": 1})
    return simulated(node("<i>n", more={f"b/{odd}": 1}), work)


def test_the_text_passes_no_control_character_to_the_terminal():
    text = text_of(_with_odd_names())
    assert "ns/<b>a-0" in text and "\x1b" not in text


@pytest.mark.slow
def test_the_report_stands_alone_and_keeps_text_as_text():
    page, requests = page_of(_with_odd_names()), []

    def look():
        with sync_playwright() as playwright:
            tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            tab.on("request", lambda request: requests.append(request.url))
            tab.set_content(page)
            return tab.locator("b, img, td i, script").count(), tab.locator("svg").count(), tab.inner_text("body")

    with ThreadPoolExecutor(1) as pool:  # Playwright wants a thread without an event loop.
        markup, plots, text = pool.submit(look).result()
    assert (markup, plots, requests) == (0, 4, [])
    assert "<i>n" in text
