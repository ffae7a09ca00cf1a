import argparse
import re
from pathlib import Path

import pytest

from controlplane.runtime.errors import UserError
from controlplane.runtime.settings import Settings, table
from controlplane.runtime.settings.file import MAX_BYTES, render
from controlplane.runtime.settings.sources import add_flags, load

PLAIN = "scheduler-name: [a, b]\ncontext: é\nwatchdog: off\n"
BOMB = "x-0: &n0 [a, a]\n" + "".join(f"x-{n + 1}: &n{n + 1} [*n{n}, *n{n}]\n" for n in range(60))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(*flags, file=None, **variables):
    if file is not None:
        Path("r.yaml").write_bytes(file.encode() if isinstance(file, str) else file)
        variables["ROUSE_CONFIG"] = "r.yaml"
    parser = argparse.ArgumentParser()
    add_flags(parser)
    return load(parser.parse_args(flags), variables)


def refusal(*flags, **sources):
    with pytest.raises(UserError) as caught:
        loaded(*flags, **sources)
    return str(caught.value)


def test_flags_beat_variables_which_beat_the_file():
    settings = loaded(
        "--workers=1",
        "--dry-run=false",
        file="workers: 3\ncontext: file\nplacement: spread\ndry-run: true\nscheduler-name: [x]",
        ROUSE_WORKERS="2",
        ROUSE_CONTEXT="variable",
        ROUSE_PLACEMENT="",
        ROUSE_SCHEDULER_NAME="volcano, rouse,volcano",
    )
    assert settings == Settings(workers=1, context="variable", placement="spread", scheduler_names=("volcano", "rouse"))
    assert settings.instance == "volcano"


def test_printed_settings_load_again_from_another_folder(tmp_path):
    (tmp_path / "password").write_text("secret")
    (tmp_path / "kueue.yaml").write_text("{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration}")
    first = loaded(
        *("--kueue-config=kueue.yaml", "--manage-jobs-without-queue-name", "--managed-namespace=a notin (b c),!d"),
        *("--command-namespace=ops", "--keep-finished=0", "--keep-deactivated=1h", "--recovery-timeout=off"),
        *("--kubeconfig=k", "--context=no", "--scheduler-name=A_b", "--scheduler-name=1.0", "--instance=010"),
        *("--namespace=null", "--redis-url=redis://me@localhost", "--redis-password-file=password", "--dry-run"),
        *("--listen=[::1]:1", "--watchdog=off", "--placement=Spread", "--workers=7", "--gang-deadline=1m1500ms"),
        *("--lease-duration=2s", "--log-level=DEBUG", "--log-format=text", "--fair-sharing=off"),
        *("--usage-half-life=off", "--uncounted-resource=example.org/", "--hold-timeout=1s", "--requeue-limit=1"),
        *("--pods-ready-timeout=1s", "--requeue-backoff=1s", "--min-run-time=1s", "--victim-timeout=1s"),
        *("--reserve-after=1s", "--reservations=1", "--managed-resources", "--webhook-listen=[::1]:2"),
        *("--webhook-service=hook", "--topology-level=rack", "--require-token", "--dispatch=external"),
        *("--autoscaling=on", "--dispatch-interval=1s", "--dispatch-origin=hub", "--worker-lost-timeout=1s"),
        "--upstream-metrics",
        *("--max-notice=off", "--trusted-submitter=portal", "--history-database=postgresql://me@db/jobs"),
    )
    assert loaded(file=render(Settings())) == Settings()
    assert all(getattr(first, each.field) != getattr(Settings(), each.field) for each in table.TABLE)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/r.yaml").write_text(render(first))
    again = loaded("--config=other/r.yaml")
    assert render(again) == render(first)
    assert (again.kubeconfig, again.namespace, again.gang_deadline) == (tmp_path / "k", "null", 61.5)


def test_a_path_in_the_file_starts_from_its_folder(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/r.yaml").write_text("kubeconfig: admin.conf")
    assert loaded("--config=etc/r.yaml").kubeconfig == Path("etc/admin.conf")


def test_the_password_is_never_shown():
    settings = loaded("--redis-url=redis://me:hunter2@localhost/1")
    assert "hunter2" not in repr(settings) + render(settings)
    assert "redis-url: redis://me:***@localhost/1" in render(settings)
    for file in ("redis-url: redis://:hunter2@localhost/x", 'redis-url: "redis://:hunter2@h', "redis://:hunter2@h"):
        assert "hunter2" not in refusal(file=file)


def test_variables_that_kubernetes_adds_for_services_are_ignored():
    links = {}
    for service in ("ROUSE", "ROUSE_REDIS", "ROUSE_WEBHOOK"):
        links |= {f"{service}_SERVICE_{end}": "1" for end in ("HOST", "PORT", "PORT_HTTP_METRICS")}
        links |= {f"{service}_PORT_8080_TCP{end}": "1" for end in ("", "_PROTO", "_PORT", "_ADDR")}
        links[f"{service}_PORT"] = "tcp://127.0.0.1:8080"
    assert loaded(**links) == Settings()


def test_the_namespace_is_the_pods_own_only_in_its_own_cluster(tmp_path, monkeypatch):
    (tmp_path / "namespace").write_text("batch\n")
    monkeypatch.setattr(table, "POD_NAMESPACE_FILE", tmp_path / "namespace")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert Settings().namespace == "kube-system"
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert Settings().namespace == "batch"
    assert Settings(kubeconfig=Path("other")).namespace == "kube-system"


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        ([], {"ROUSE_WORKER": "1"}, "unknown variable ROUSE_WORKER; did you mean ROUSE_WORKERS?"),
        ([], {"ROUSE_REDIS": "x"}, "did you mean ROUSE_REDIS_URL?"),
        ([], {"ROUSE_PORT": "8080"}, "unknown variable ROUSE_PORT"),
        ([], {"ROUSE_WORKERS": "0"}, "ROUSE_WORKERS: '0' is not a whole number from 1 to 1024"),
        ([], {"ROUSE_DRY_RUN": "client"}, "ROUSE_DRY_RUN: 'client' is neither true nor false"),
        (["--placement=sprad"], {}, "--placement: 'sprad' is not a choice; did you mean spread?"),
        (["--kubeconfig="], {}, "--kubeconfig: the value is empty"),
        (["--lease-duration=10ms"], {}, "--lease-duration: '10ms' is shorter than 1s"),
        (["--instance", "a" * 64], {}, "cannot name a Lease"),
        (["--scheduler-name=My_Own"], {}, "--scheduler-name: give --instance as well"),
        (["--namespace=a.b"], {}, "--namespace: 'a.b' is not a namespace"),
        (["--redis-url=localhost:6379"], {}, "--redis-url: the URL must start with one of redis://"),
        (["--redis-password-file=p"], {}, "--redis-password-file: has no use without --redis-url"),
        (
            ["--redis-url=redis://localhost"],
            {"ROUSE_REDIS_PASSWORD_FILE": "p"},
            "_FILE: cannot read the password file p",
        ),
        (["--config=absent"], {}, "cannot read the configuration file absent: No such file"),
    ],
)
def test_a_mistake_is_named(flags, variables, message):
    assert message in refusal(*flags, **variables)


@pytest.mark.parametrize(
    "file",
    [
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        PLAIN.replace("\n", "\r\n"),
        f"---\nversion: 1\n{PLAIN}workers:\n---\n",
        '{\n\t"version": 1.0,\n\t"scheduler-name": ["a", "b"],\n\t"context": "\\u00e9",\n\t"watchdog": false\n}',
        "x-a: &a a\nx-base: &base {context: é, watchdog: 1h}\n<<: *base\nwatchdog: 0\nscheduler-name: [*a, b]",
    ],
)
def test_files_as_people_save_them(file):
    assert loaded(file=file) == Settings(scheduler_names=("a", "b"), context="é", watchdog=0)


@pytest.mark.parametrize("file", ["", "# nothing\n", "---\n", "{}", "\ufeff"])
def test_an_empty_file_gives_the_defaults(file):
    assert loaded(file=file) == Settings()


WRONG_FILES = {
    "r.yaml:2: unknown key 'redisUrl'; did you mean redis-url?": "workers: 1\nredisUrl: x",
    "r.yaml:3: key 'workers' was already given on line 1": "workers: 1\n\nworkers: 1",
    "r.yaml:2: version '2' is unknown; this Rouse reads version 1": "new-key: 1\nversion: 2",
    "r.yaml:2: watchdog: '90' is not a duration": "# slow\nwatchdog: 90",
    "r.yaml:1: workers: takes one value": "workers: [1, 2]",
    "r.yaml:1: listen: expected a plain value": "listen: {port: 80}",
    "r.yaml:1: scheduler-name: the value is empty": "scheduler-name: []",
    "r.yaml:1: context: the value holds a line break": 'context: "a\\nb"',
    "r.yaml:1: expected lines of `key: value`": "- workers: 1",
    "r.yaml:1: a key must be plain text": "[a]: 1",
    "r.yaml:3: a second document": "workers: 1\n---\nworkers: 2",
    "r.yaml:2: found character '\\t'": "scheduler-name:\n\t- a",
    "no-break spaces": "workers:\xa01\ncontext: a",
    "r.yaml:2: the character U+001B": "workers: 1\n\x1b",
    "r.yaml:2: not UTF-8 text": "workers: 1\ncontext: é".encode("latin-1"),
    "r.yaml: larger than 256 KiB": "#" * (MAX_BYTES + 1),
    "r.yaml:1: nested over 20 deep": "[" * 100_000,
    "values, with aliases expanded": BOMB,
    "r.yaml:1: over 10,000 values": "&self {<<: *self}",
}


@pytest.mark.parametrize("message", WRONG_FILES)
def test_a_wrong_file_is_named_with_its_line(message):
    assert message in refusal(file=WRONG_FILES[message])


def test_the_manuals_defaults_and_its_file_can_be_given_as_they_are_shown():
    manual = (Path(__file__).parents[4] / "docs/reference/configuration.md").read_text()
    defaults = re.findall(r"(?m)^\| `([a-z-]+)` \| .+? \| `(\S+)` \|", manual)
    assert len(defaults) > 20
    assert loaded(*(f"--{key}={default}" for key, default in defaults)) == Settings()
    assert loaded(file=manual.split("```yaml")[1].split("```")[0]).watchdog == 600
