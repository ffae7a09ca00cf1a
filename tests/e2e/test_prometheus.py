"""The dashboard's and the alerts' queries, on a real Prometheus that scrapes Rouse."""

import json
import re
from collections import Counter
from urllib.parse import urlencode

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from controlplane.sandbox.binaries import fetch_programs
from controlplane.sandbox.network import LOOPBACK, get
from controlplane.server.metrics.table import FAMILIES
from controlplane.server.metrics.waits import EVICTED, FINISHED
from tests.e2e.cluster import DEPLOY, Tenant, eventually, reaches
from tests.support.queued import Team

FILES = DEPLOY / "chart/files"
BOARD = json.loads((FILES / "dashboards/metrics.json").read_text())
RULES = [rule for group in yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"] for rule in group["rules"]]
VARIABLES = {"$__rate_interval": "5m", "$__range": "5m", "$job": "rouse", "$queue": ".*", "$resource": "cpu"}

ZERO, ONE, RISING = 0, 1, "rising"
TROUBLES = {
    "RouseDown": {"rouse_ready": ZERO},
    "RouseReplicaNotReady": {"rouse_ready": ZERO},
    "RouseApiServerAway": {"rouse_api_server_up": ZERO},
    "RouseLedgerAway": {"rouse_ledger_up": ZERO},
    "RouseSecondInstance": {"rouse_other_instance": ONE},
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


def within(job, expression):
    return re.sub(r"rouse_\w+", rf'\g<0>{{job="{job}"}}', expression)


class Mimic:
    """Serves Rouse's real page once for each alert, with the values that its trouble would bring."""

    def __init__(self, rouse):
        self._rouse, self._page, self._scrapes = rouse, "", Counter()
        self.following = False

    async def page(self, request):
        if not self.following:
            return web.Response(text="")
        self._page = self._page or (await get(f"{self._rouse.url}/metrics"))[1]
        self._scrapes[alert := request.match_info["alert"]] += 1
        [(name, value)] = TROUBLES[alert].items()
        value = 100 * self._scrapes[alert] if value == RISING else value
        return web.Response(text=re.sub(rf"(?m)^({name}(\{{.*\}})?) \S+$", rf"\1 {value}", self._page))


class Prometheus:
    def __init__(self, sandbox, server, target, mimic, mimic_port):
        address, config = f"{LOOPBACK}:{sandbox.reserve_port()}", sandbox.folder / "prometheus.yaml"
        targets = [{"targets": [target]}] + [
            {"targets": [f"{LOOPBACK}:{mimic_port}"], "labels": {"job": alert, "__metrics_path__": f"/{alert}"}}
            for alert in TROUBLES
        ]
        scrape = {"job_name": "rouse", "scrape_interval": "1s", "static_configs": targets}
        config.write_text(yaml.safe_dump({"scrape_configs": [scrape], "rule_files": [str(FILES / "alerts.yaml")]}))
        flags = {"config.file": config, "storage.tsdb.path": sandbox.folder / "tsdb", "web.listen-address": address}
        self.process = sandbox.spawn("prometheus", server, *(f"--{name}={value}" for name, value in flags.items()))
        self.url, self.mimic = f"http://{address}/api/v1", mimic

    async def query(self, expression):
        """The series that have a number."""
        status, text = await get(f"{self.url}/query?{urlencode({'query': expression})}")
        if status in (0, 503):
            return []
        assert status == 200, f"{expression}: {text}"
        return [series for series in json.loads(text)["data"]["result"] if series["value"][1] != "NaN"]


@pytest.fixture(scope="module")
async def prometheus(cluster):
    """It has seen a queue in which two workloads started and a third waits, and a pod bound."""
    [server] = await fetch_programs(("prometheus==2.34.0",), ["prometheus"])
    async with Tenant(cluster) as tenant:
        [rouse] = await tenant.replicas(1)
        mimic, app = Mimic(rouse), web.Application()
        app.router.add_get("/{alert}", mimic.page)
        await (mimics := TestServer(app, host=LOOPBACK)).start_server()
        prometheus = Prometheus(cluster.sandbox, server, f"{LOOPBACK}:{rouse.port}", mimic, mimics.port)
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
            await mimics.close()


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
    [local] = await prometheus.query('rouse_local_queue_running{job="rouse"} > 0')
    for name, value in wanted.items():
        found = await prometheus.query(f"rouse_{name}" + ' and on (job) up{job="rouse"}')
        assert [float(each["value"][1]) for each in found if each["metric"]["queue"] == local["metric"]["queue"]] == [
            value
        ]


async def test_every_metric_is_scraped(prometheus):
    scraped = {series["metric"]["__name__"] for series in await prometheus.query('{__name__=~"rouse_.*"}')}
    assert {re.sub("(?<=_seconds)_(bucket|sum|count)$", "", name) for name in scraped} == {
        f"rouse_{family.name}"
        for family in FAMILIES
        if family not in (EVICTED, FINISHED)  # No workload has ended.
    }


async def test_each_alert_is_silent_on_the_real_series_and_fires_when_they_go_wrong(prometheus):
    assert TROUBLES.keys() == {rule["alert"] for rule in RULES}
    prometheus.mimic.following = True
    await eventually(lambda: prometheus.query(f"count(count_over_time(rouse_ready[1m]) > 2) > {len(RULES)}"), "scrapes")
    for rule in RULES:
        for name in re.findall(r"rouse_\w+", rule["expr"]):
            assert await prometheus.query(f'{name}{{job="rouse"}}'), f"{rule['alert']} names {name}"
        assert not await prometheus.query(within("rouse", rule["expr"])), rule["alert"]
        [firing, *_] = await prometheus.query(within(rule["alert"], rule["expr"]))
        assert set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])) <= firing["metric"].keys()
    [group] = json.loads((await get(f"{prometheus.url}/rules"))[1])["data"]["groups"]
    assert [rule["name"] for rule in group["rules"]] == list(TROUBLES)
