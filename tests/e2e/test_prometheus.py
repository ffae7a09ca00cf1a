"""The dashboard's and the alerts' queries, on a real Prometheus that scrapes Rouse."""

import json
import re
from urllib.parse import urlencode

import pytest
import yaml

from controlplane.sandbox.binaries import fetch_programs
from controlplane.sandbox.network import LOOPBACK, get
from controlplane.telemetry.metrics import NAMES
from tests.e2e.cluster import DEPLOY, PATIENCE, Tenant, eventually, reaches
from tests.support.queued import Team

FILES = DEPLOY / "chart/files"
BOARD = json.loads((FILES / "dashboards/metrics.json").read_text())
RULES = [rule for group in yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"] for rule in group["rules"]]
VARIABLES = {"$__rate_interval": "5m", "$__range": "5m", "$job": ".*", "$queue": ".*", "$resource": "cpu"}

ZERO, ONE, RISING = "0+0x90", "1+0x90", "0+60x90"
TROUBLES = {
    "RouseDown": {"rouse_ready": ZERO},
    "RouseReplicaNotReady": {"rouse_ready": ZERO},
    "RouseApiServerAway": {"rouse_api_server_up": ZERO},
    "RouseLedgerAway": {"rouse_ledger_up": ZERO},
    "RouseLedgerLosesData": {"rouse_ledger_epochs_total": RISING},
    "RouseWatchFailing": {"rouse_watch_synced": ZERO},
    "RouseUnreadableObjects": {"rouse_watch_malformed_total": RISING},
    "RouseStalled": {"rouse_awake_jobs": ONE},
    "RouseWritesFailing": {"rouse_bind_errors_total": RISING},
    "RouseGangsRolledBack": {"rouse_gang_rollbacks_total": RISING},
    "RouseMissedWake": {"rouse_started_by_watchdog_total": RISING},
    "RouseQueueInactive": {"rouse_queue_active": ZERO},
    "RouseQueueStarved": {"rouse_queue_running": ZERO},
    "RouseExportFailing": {"rouse_export_errors_total": RISING},
}


class Prometheus:
    def __init__(self, sandbox, programs, target):
        self._sandbox, (server, self._tool) = sandbox, programs
        address, config = f"{LOOPBACK}:{sandbox.reserve_port()}", sandbox.folder / "prometheus.yaml"
        scrape = {"job_name": "rouse", "scrape_interval": "500ms", "static_configs": [{"targets": [target]}]}
        config.write_text(yaml.safe_dump({"scrape_configs": [scrape], "rule_files": [str(FILES / "alerts.yaml")]}))
        flags = {"config.file": config, "storage.tsdb.path": sandbox.folder / "tsdb", "web.listen-address": address}
        self.process = sandbox.spawn("prometheus", server, *(f"--{name}={value}" for name, value in flags.items()))
        self._url = f"http://{address}/api/v1/query"

    async def query(self, expression):
        """The series that have a number."""
        status, text = await get(f"{self._url}?{urlencode({'query': expression})}")
        if status in (0, 503):
            return []
        assert status == 200, f"{expression}: {text}"
        return [series for series in json.loads(text)["data"]["result"] if series["value"][1] != "NaN"]

    async def tool(self, *arguments):
        run = self._sandbox.spawn(f"promtool-{arguments[0]}", self._tool, *arguments)
        assert await run.wait(PATIENCE) == 0, run.log


@pytest.fixture(scope="module")
async def prometheus(cluster):
    """It has seen a queue in which two workloads started and a third waits, and a pod bound."""
    programs = await fetch_programs(("prometheus==2.34.0",), ["prometheus", "promtool"])
    async with Tenant(cluster) as tenant:
        [rouse] = await tenant.replicas(1)
        prometheus = Prometheus(cluster.sandbox, programs, f"{LOOPBACK}:{rouse.port}")
        try:
            team = await Team(tenant).open(2)
            await team.create(tenant.node("a"), team.workload("first"))
            await eventually(lambda: prometheus.query('rouse_job_wait_seconds_count{kind="workload"}'), "a scrape")
            await team.create(team.workload("second"), team.workload("third"), tenant.pod("pod"))
            await reaches(rouse, "rouse_job_wait_seconds_count", 3)
            last = 'sum(rouse_job_wait_seconds_count) == 3 and sum(rouse_parked_jobs_by_reason{reason="Quota"}) == 1'
            await eventually(lambda: prometheus.query(last), "all is scraped")
            yield prometheus
        finally:
            prometheus.process.kill()


async def test_every_query_of_the_dashboard_returns_data(prometheus):
    for panel in BOARD["panels"]:
        for target in panel.get("targets", ()):
            expression = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"])
            assert await prometheus.query(expression), f"{panel['title']}: {expression}"
    for variable in [each for each in BOARD["templating"]["list"] if each["type"] == "query"]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert await prometheus.query(f'{metric}{{{label}!=""}}'), variable["name"]


async def test_quota_and_use_are_in_natural_units(prometheus):
    wanted = {"queue_nominal": 2, "queue_used": 2, "queue_borrowed": 0, "queue_limit": 2, "local_queue_used": 2}
    wanted = {f'{name}{{resource="cpu"}}': value for name, value in wanted.items()}
    wanted |= {"queue_waiting_jobs": 1, "queue_running": 2, "local_queue_waiting_jobs": 1, "local_queue_running": 2}
    [local] = await prometheus.query("rouse_local_queue_running > 0")
    for name, value in wanted.items():
        found = await prometheus.query(f"rouse_{name}")
        assert [float(each["value"][1]) for each in found if each["metric"]["queue"] == local["metric"]["queue"]] == [
            value
        ]


async def test_every_metric_is_scraped(prometheus):
    scraped = {series["metric"]["__name__"] for series in await prometheus.query('{__name__=~"rouse_.*"}')}
    assert {re.sub("(?<=_seconds)_(bucket|sum|count)$", "", name) for name in scraped} == {f"rouse_{n}" for n in NAMES}


async def test_each_alert_is_silent_on_the_real_series_and_fires_when_they_go_wrong(prometheus, tmp_path):
    assert TROUBLES.keys() == {rule["alert"] for rule in RULES}
    real = {}
    for rule in RULES:
        await prometheus.query(rule["expr"])
        for name in re.findall(r"rouse_\w+", rule["expr"]):
            real[name] = await prometheus.query(name)
            assert real[name], f"{rule['alert']} names {name}"

    def case(names, changes, alerts, expected):
        series = [
            {
                "series": "{" + ",".join(f"{key}={json.dumps(value)}" for key, value in each["metric"].items()) + "}",
                "values": changes.get(name, f"{each['value'][1]}+0x90"),
            }
            for name in names
            for each in real[name]
        ]
        firing = f'count(count by (alertname) (ALERTS{{alertstate="firing", alertname=~"{alerts}"}})) or vector(0)'
        check = {"expr": firing, "eval_time": "80m", "exp_samples": [{"labels": "{}", "value": expected}]}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}

    cases = [case(real, {}, ".*", 0)]
    cases += [case(set(re.findall(r"rouse_\w+", r["expr"])), TROUBLES[r["alert"]], r["alert"], 1) for r in RULES]
    tests = {"rule_files": [str(FILES / "alerts.yaml")], "evaluation_interval": "5m", "tests": cases}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    await prometheus.tool("check", "rules", FILES / "alerts.yaml")
    await prometheus.tool("test", "rules", tmp_path / "tests.yaml")
