"""What the commands print, and how they end."""

import io
import json
import subprocess
import sys
import time

import pytest
import yaml
from aiohttp import web

from controlplane.cli.display import words
from tests.controlplane.cli.fakes import from_now, job

GPU, GIB = "nvidia.com/gpu", 2**30
WHY = "namespaces/team/job/train/why"
HOSTILE = "[red]x[/red]\x1b]0;title\x07\x9b2J\r\nforged\u202e\x7f"


def waiting(**fields):
    holder = job("old", namespace="other", priority=5, holds={GPU: 8}, endsBy=from_now(1230))
    return {
        "state": "Parked",
        "reason": "Quota",
        "job": job("train", requests={"memory": 1.5 * GIB, "cpu": 0.5, GPU: 16}),
        "summary": "Its queue has too little left. It needs 16, and can get 8 in ClusterQueue/q.",
        "message": "ClusterQueue/q lacks nvidia.com/gpu",
        "shortfall": [{"resource": GPU, "needed": 16, "available": 8, "scope": "in ClusterQueue/q"}],
        "holders": [holder],
        "otherHolders": {"jobs": 2, "holds": {GPU: 4}},
        "changes": [{"text": "Raise the quota to 24", "verified": True}, {"text": "wait", "verified": False}],
        "wakesWhen": ["quota is freed", "the job itself changes"],
        "position": 3,
        "estimatedStart": {"earliest": from_now(1230), "latest": from_now(7230)},
        "timeline": [{"time": from_now(-3 * 3600), "event": "created", "detail": ""}],
    } | fields


def queue(name, parent=None, used=0, **fields):
    quota = {"flavor": "any", "resource": GPU, "nominal": 8, "used": used, "borrowed": max(0, used - 8), "limit": None}
    head = {"id": f"Queue/{name}", "kind": "Queue", "name": name, "parent": parent and f"Queue/{parent}"}
    return head | {"waiting": 1, "running": 2, "weight": 1, "share": 0.25, "resources": [quota]} | fields


async def test_why_tells_the_cause_what_to_do_and_when(ask, rouse):
    rouse.answers[WHY] = answer = waiting()
    answer["estimatedStart"]["expected"] = expected = from_now(3630)
    ran = await ask("why", "job/train")
    assert (ran.status, ran.err) == (3, "")
    assert ran.out.splitlines() == [
        "job/train in team is waiting (Quota)",
        "",
        "  Its queue has too little left.",
        "  ClusterQueue/q lacks nvidia.com/gpu.",
        "",
        "  Short of     8 nvidia.com/gpu: it needs 16, with 8 available in ClusterQueue/q",
        "  Used by      job/old in other   8 nvidia.com/gpu   priority 5   ends within 20m",
        "               and 2 other jobs, with 4 nvidia.com/gpu",
        "",
        "  To start it  raise the quota to 24",
        "               or wait (untested)",
        "",
        f"  Starts       in about 1h, at {words.clock(expected)} (20m to 2h)",
        "  Position     3rd",
        "  Asks for     2 pods: 16 nvidia.com/gpu, 0.5 cpu, 1.5Gi memory",
        "  Queue        q",
        "  Age          3h",
    ]
    assert (await ask("why", "job/train", "-o", "wide")).out.splitlines()[-4:] == [
        "  Wakes when   quota is freed",
        "               or the job itself changes",
        "",
        "  History      3h ago   created",
    ]


def test_times_in_a_sentence_are_the_readers(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "JST-9")
        time.tzset()
        said = words.in_local_time("It renews at 2030-01-01T20:00:00Z, unlike '2030-01-01T20:00:00Z'")
    time.tzset()
    assert said == "It renews at 2030-01-02 05:00 JST, unlike '2030-01-01T20:00:00Z'"


@pytest.mark.parametrize(
    "arguments",
    [
        "why job train",
        "why train",
        "-n team why job/train",
        "-nteam why job/train",
        "--context side --namespace=team why job/train",
        "why job -n team train",
        "-A why job/train --context side",
    ],
)
async def test_kubectls_spellings(ask, rouse, arguments):
    rouse.answers[WHY] = waiting()
    ran = await ask(*arguments.split(), "-o=name")
    assert (ran.status, ran.out, ran.err) == (3, "job/train\n", "")


@pytest.mark.parametrize(
    ("state", "row", "status"),
    [("Bound", "running", 0), ("Admitted", "running", 0), ("QuotaReserved", "running", 3), ("Gated", "waiting", 3)],
)
async def test_why_ends_with_the_jobs_state(ask, rouse, state, row, status):
    rouse.answers[WHY] = {"state": state, "job": job("train", state=row)}
    ran = await ask("why", "job/train")
    assert (ran.status, "is running" in ran.out) == (status, status == 0)


async def test_a_missing_job_is_looked_for_elsewhere_and_spoils_no_other(ask, rouse):
    rouse.answers |= {WHY: waiting(), "jobs": [job("tune", namespace="other")]}
    ran = await ask("why", "job", "tune", "train", "-o", "json")
    assert ran.status == 4
    assert "did you mean job/tune -n other?" in ran.err
    assert json.loads(ran.out) == {"items": [rouse.answers[WHY]]}


async def test_a_name_that_two_jobs_have(ask, rouse):
    pod = job("train", kind="Pod")
    rouse.answers |= {WHY: waiting(), WHY.replace("job", "pod"): waiting(job=pod), "jobs": [job("train"), pod]}
    ran = await ask("why", "train")
    assert (ran.status, ran.err) == (2, "rouse: several jobs are named train: job/train -n team, pod/train -n team\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("why", "name a job"),
        ("why job/", "name is missing"),
        ("why job/..", "name is missing"),
        ("why team/job/a", "the namespace goes after -n"),
        ("why job/a b", "write each job as KIND/NAME"),
        ("why job/a -n A/b", "is not a namespace"),
        ("jobs -o jsno", "did you mean json?"),
        ("jobs --url 127.0.0.1:80", "is not a URL"),
        ("jobs --url http://ann:pw@127.0.0.1", "no user name or password"),
        ("what-if", "with -f"),
        ("what-if -f absent.yaml", "absent.yaml"),
        ("completion", "name a shell"),
        ("dashboard --port 70000", "is not a port"),
    ],
)
async def test_wrong_use_asks_nobody(ask, rouse, arguments, message):
    ran = await ask(*arguments.split())
    assert (ran.status, ran.out, ran.err.count("\n"), rouse.requests) == (2, "", 1, [])
    assert message in ran.err


@pytest.mark.parametrize(("code", "status"), [(400, 2), (403, 6), (404, 4), (413, 2), (500, 5)])
async def test_the_servers_refusals(ask, rouse, code, status):
    async def refuse(_):
        return web.json_response({"error": f"no {HOSTILE}"}, status=code)

    rouse.answers["jobs"] = refuse
    ran = await ask("jobs")
    assert (ran.status, ran.err.removesuffix("\n").isprintable()) == (status, True)


async def test_all_pages_are_followed_and_a_moved_row_shows_once(ask, rouse):
    rouse.answers["jobs"] = [*map(job, "abbcd"), job("e", namespace="other")]
    assert (await ask("jobs", "-oname")).out.split() == ["job/a", "job/b", "job/c", "job/d"]
    assert (await ask("jobs", "--context=side", "-oname")).out == "job/e\n"
    assert len((await ask("jobs", "-A", "--no-headers")).out.splitlines()) == 5
    assert yaml.safe_load((await ask("jobs", "-A", "-oyaml")).out)["total"] == 5


async def test_an_empty_list_leaves_the_pipe_empty(ask):
    ran = await ask("jobs", "-n", "idle")
    assert (ran.status, ran.out, ran.err) == (0, "", "rouse: no jobs in namespace idle; -A looks in all\n")
    assert "did you mean Quota?" in (await ask("jobs", "-n", "idle", "--reason", "Qota")).err


@pytest.mark.parametrize("output", ["wide", "json", "yaml", "name"])
@pytest.mark.parametrize("command", [("why", "job/train"), ("jobs",)])
async def test_no_text_is_taken_for_an_escape(ask, rouse, command, output):
    row = job(HOSTILE, message=HOSTILE, queue=HOSTILE)
    answer = waiting(job=row, message=HOSTILE, holders=[row], wakesWhen=[HOSTILE])
    rouse.answers |= {WHY: answer, "jobs": [row]}
    lines = (await ask(*command, "-o", output)).out.split("\n")
    assert all(line.isprintable() and not line.lstrip().startswith("forged") for line in lines)
    assert any("[red]x[/red]" in line for line in lines)


async def test_colours_and_wrapping_are_for_terminals(ask, rouse, monkeypatch):
    rouse.answers[WHY] = waiting(summary="word " * 50)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "60")
    assert "\x1b" not in (await ask("why", "job/train")).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b[33mis waiting" in (await ask("why", "job/train")).out
    monkeypatch.setenv("NO_COLOR", "1")
    plain = (await ask("why", "job/train")).out
    assert "\x1b" not in plain
    assert max(map(len, plain.splitlines())) <= 60


async def test_the_queue_tree(ask, rouse):
    local = {"namespace": "team", "name": "lq", "waiting": 1, "running": 0, "used": {GPU: 2}}
    rouse.answers["queues"] = [
        queue("root"),
        queue("a", "root", used=12),
        queue("b", "root", active=False, problem="it is closed", localQueues=[local]),
        queue("deep", "a"),
    ]
    ran = await ask("queues", "-n", "team")
    assert [line.split("    ")[0].removesuffix("   1") for line in ran.out.splitlines()[1:]] == [
        "queue/root",
        "├─ queue/a",
        "│  └─ queue/deep",
        "└─ queue/b (inactive)",
        "   └─ localqueue/lq in team",
    ]
    assert "queue/a 1 2 1 0.25 nvidia.com/gpu 12 8 4 - ██████████ 150%" in ran.words
    assert ran.err == "rouse: queue/b: it is closed\n"
    assert (await ask("queues", "queue/a", "-oname")).out.split() == ["queue/a", "queue/deep"]
    missing = await ask("queues", "rooot")
    assert (missing.status, missing.err) == (4, "rouse: no queue rooot; did you mean root?\n")


async def test_jobs_of_a_queue_that_does_not_exist(ask, rouse):
    rouse.answers |= {"jobs": [], "queues": [queue("root", localQueues=[{"namespace": "team", "name": "lq"}])]}
    assert [(await ask("jobs", "--queue", name)).status for name in ("root", "Queue/root", "lq")] == [0, 0, 0]
    missing = await ask("jobs", "--queue", "rooot")
    assert (missing.status, missing.err) == (4, "rouse: no queue rooot; did you mean root?\n")


async def test_what_if_tells_of_a_victim_that_only_loses_pods(ask, rouse, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}))
    rouse.answers["what-if"] = {"jobs": [job("a", starts=True, evicts=[job("old", lostPods=8, keptPods=24)])]}
    ran = await ask("what-if", "-f", tmp_path)
    assert "by evicting pods of 1 job Queue q Evicts job/old, 8 of its 32 pods" in ran.words


async def test_the_tree_where_there_is_only_ascii(ask, rouse, monkeypatch):
    rouse.answers["queues"] = [queue("root"), queue("é", "root", used=4)]
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert (await ask("queues")).status == 0
    assert b"`- queue/\\xe9" in out.buffer.getvalue()
    assert b"#####..... 50%" in out.buffer.getvalue()


async def test_nodes(ask, rouse):
    use = {"capacity": {"cpu": 64, "memory": 512 * GIB}, "used": {"cpu": 1.5, "memory": GIB}, "pods": 2}
    gpus = {"gpus": {"total": 8, "used": 2.5, "held": 4}, "jobs": [job("train")], "otherJobs": 1}
    rouse.answers["nodes"] = [{"name": "n", "ready": True, "cordoned": True, **use, **gpus}]
    ran = await ask("nodes", "-owide", "--no-headers")
    assert ran.words == "n Ready,Cordoned - 2.5/8 4 1.5/64 1Gi/512Gi 2 - job/train in team, 1 other"


async def test_what_if_sends_every_file_and_names_the_victims(ask, rouse, tmp_path, monkeypatch):
    def pod(name):
        return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "team"}})

    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/a.json").write_text(pod("a"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pod("b").encode())))
    evicts = {"evicts": [job("old", why="lower priority")], "otherEvictions": 1}
    starts = job("a", starts=True, placed={"a-0": "n1", "a-1": "n1"}, **evicts)
    rouse.answers["what-if"] = {"jobs": [starts, job("b", starts=False, reason="Quota", message="full")]}
    ran = await ask("what-if", "-f", tmp_path / "folder", "-f", "-")
    assert [each["metadata"]["name"] for each in json.loads(rouse.requests[-1].body)["objects"]] == ["a", "b"]
    assert (ran.status, rouse.requests[-1].query) == (3, {"namespace": "team"})
    assert "would start, by evicting 2 jobs Queue q Nodes n1 (2 pods) Evicts job/old lower priority" in ran.words
    assert "job/b in team would wait (Quota) Because full" in ran.words
    clash = await ask("what-if", "-f", tmp_path / "folder", "-n", "other")
    assert clash.status == 2
    assert "a.json, line 1" in clash.err


async def test_a_refused_object_is_named_by_file_and_line(ask, rouse, tmp_path):
    async def refuse(_):
        return web.json_response({"error": "object 2: Pod 'b': spec.containers[0].name: is wrong"}, status=400)

    rouse.answers["what-if"], file = refuse, tmp_path / "pods.yaml"
    pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: b}\nspec:\n  containers:\n  - name: 5\n"
    file.write_text(f"{pod}---\n{pod}")
    ran = await ask("what-if", "-f", file)
    assert (ran.status, ran.err) == (2, f"rouse: {file}, line 13: Pod 'b': spec.containers[0].name: is wrong\n")


@pytest.mark.parametrize(
    ("seconds", "text"), [(-5, "0s"), (59, "59s"), (200, "3m20s"), (1500, "25m"), (7500, "2h5m"), (12 * 86400, "12d")]
)
def test_durations(seconds, text):
    assert words.duration(seconds) == text


@pytest.mark.parametrize("command", ["why", "what-if", "jobs", "queues", "nodes", "dashboard"])
def test_help_imports_nothing_heavy(command):
    line = [sys.executable, "-X", "importtime", "-m", "controlplane.cli", command, "--help"]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "argparse" in loaded
    assert not loaded & {"aiohttp", "numpy", "redis", "kubernetes_asyncio", "opentelemetry"}


@pytest.mark.parametrize("replica", ["owner", "peer"])
async def test_why_says_when_another_replica_has_more_history(ask, rouse, replica):
    rouse.answers[WHY] = waiting(owner="owner", replica=replica)
    assert ("replica owner schedules it" in (await ask("why", "job/train", "-o", "wide")).out) == (replica == "peer")
