"""What Helm renders and refuses, with no cluster."""

import json

import pytest
import yaml

from controlplane.cli.main import main
from controlplane.runtime.settings.table import TABLE
from tests.e2e.chart import CHART, DEPLOY, helm_environment, helm_program, run

pytestmark = pytest.mark.slow

SET_BY_THE_CHART = {
    *("kubeconfig", "context", "namespace", "listen", "dry-run", "kueue-config"),
    *("redis-url", "redis-password-file", "webhook-listen", "webhook-service"),
}


@pytest.fixture
async def template(tmp_path):
    program = await helm_program()
    fixed = CHART, "--namespace=rouse", "--set=image.repository=example.com:5000/rouse"
    environment = helm_environment(tmp_path)
    return lambda *arguments, name="rouse": run(program, "template", name, *fixed, *arguments, env=environment)


@pytest.fixture
def render(template):
    async def render(*arguments):
        status, output = await template(*arguments)
        assert status == 0, output
        return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(output) if each}

    return render


def variables(objects):
    [container] = objects["Deployment", "rouse"]["spec"]["template"]["spec"]["containers"]
    return {each["name"]: each["value"] for each in container["env"] if "value" in each}


async def test_the_plain_rbac_file_is_what_the_chart_grants(tmp_path):
    environment = helm_environment(tmp_path) | {"HELM": str(await helm_program())}
    assert await run(DEPLOY / "render-rbac.sh", env=environment) == (0, (DEPLOY / "rbac.yaml").read_text())


def test_the_schema_knows_every_setting():
    known = json.loads((CHART / "values.schema.json").read_text())["properties"]["settings"]["properties"]
    assert known.keys() == {setting.key for setting in TABLE} - SET_BY_THE_CHART


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ("replica=3", "'replica'"),
        ("redis.bundle=false", "'bundle'"),
        ("settings=null", "'settings'"),
        ("mode=dry", "/mode"),
        ("image.repository=", "No image is published"),
        ("image.repository=example.com/rouse:0.1.0", "image.tag"),
        ("settings.watchdg=1m", "'watchdg'"),
        ("settings.watchdog=90", "/settings/watchdog"),
        ("settings.dry-run=true", "'dry-run'"),
        ("otel.ENDPOINT=x", "'ENDPOINT'"),
        ("redis.url=redis://:secret@example.com", "/redis/url"),
        ("mode=topology", "settings.topology-level"),
    ],
)
async def test_a_wrong_value_is_named(template, values, named):
    status, output = await template("--set", values)
    assert status == 1
    assert named in output


@pytest.mark.parametrize("name", ["rouse.v2", "2027", "no"])
async def test_a_release_name_that_cannot_work_is_refused(template, name):
    status, output = await template(name=name)
    assert (status, "names a Service" in output) == (1, True)


async def test_a_rendering_without_a_cluster_is_safe_to_apply_again_and_again(render):
    first, second = await render(), await render()
    assert [name for kind, name in first if kind == "Job"] == ["rouse-crds"]
    changed = {key for key in first if first[key] != second[key]}
    assert changed == {("Secret", "rouse-redis"), ("Deployment", "rouse-redis")}
    own = "--set=redis.passwordSecret.name=own"
    assert await render(own) == await render(own)


async def test_the_traces_example_becomes_variables(render):
    file = DEPLOY / "examples/values/traces.yaml"
    wanted = {name: str(value) for name, value in yaml.safe_load(file.read_text())["otel"].items()}
    assert wanted.items() < variables(await render("--values", file)).items()


async def test_rouse_reads_the_settings_as_yaml_1_1_leaves_them(render, tmp_path, capsys, monkeypatch):
    (values := tmp_path / "values.yaml").write_text(
        "settings: {watchdog: off, workers: 64, fair-sharing: 'on'}\notel: {OTEL_BSP_MAX_QUEUE_SIZE: 1000000}"
    )
    objects = await render("--values", values, "--set=redis.bundled=false,ipv6=true")
    for name, value in variables(objects).items():
        monkeypatch.setenv(name, value)
    assert main(["run", "--print-config"]) == 0
    read = yaml.safe_load(capsys.readouterr().out)
    assert (read["watchdog"], read["workers"], read["fair-sharing"]) == ("0", 64, "on")
    assert variables(objects)["OTEL_BSP_MAX_QUEUE_SIZE"] == "1000000"
    assert (read["listen"], read["webhook-listen"]) == ("[::]:8080", "[::]:9443")
    assert read["webhook-service"] == objects["Service", "rouse"]["metadata"]["name"]


async def test_the_production_example_has_its_own_redis_and_all_the_monitoring(render):
    objects = await render("--values", DEPLOY / "examples/values/production.yaml")
    assert not [name for _, name in objects if name == "rouse-redis"]
    assert variables(objects)["ROUSE_REDIS_URL"].startswith("redis+sentinel://")
    pod = objects["Deployment", "rouse"]["spec"]["template"]["spec"]
    assert [each["secret"]["secretName"] for each in pod["volumes"] if "secret" in each] == ["redis-login"]
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in variables(objects)

    files = CHART / "files"
    assert objects["PrometheusRule", "rouse"]["spec"] == yaml.safe_load((files / "alerts.yaml").read_text())
    dashboards = objects["ConfigMap", "rouse-dashboards"]["data"]
    assert dashboards == {file.name: file.read_text() for file in (files / "dashboards").glob("*.json")} != {}
    monitor, service = objects["ServiceMonitor", "rouse"]["spec"], objects["Service", "rouse"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    [endpoint] = monitor["endpoints"]
    assert endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]
    authority = {"configMap": {"name": "rouse-authority", "key": "ca.crt"}}
    assert (endpoint["scheme"], endpoint["tlsConfig"]) == ("https", {"serverName": "rouse.rouse.svc", "ca": authority})
    token = objects["Secret", endpoint["authorization"]["credentials"]["name"]]
    [reader] = objects["ClusterRoleBinding", "rouse-metrics"]["subjects"]
    assert token["metadata"]["annotations"]["kubernetes.io/service-account.name"] == reader["name"]


async def test_a_network_policy_admits_the_replicas_to_each_other_and_to_redis(render):
    scraper = {"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}
    objects = await render("--set-json", f"networkPolicy={json.dumps({'enabled': True, 'httpFrom': [scraper]})}")
    replicas = {"podSelector": objects["Deployment", "rouse"]["spec"]["selector"]}
    assert objects["NetworkPolicy", "rouse"]["spec"]["ingress"] == [
        {"ports": [{"port": 8080}], "from": [replicas, scraper]},
        {"ports": [{"port": 9443}]},
    ]
    assert objects["NetworkPolicy", "rouse-redis"]["spec"]["ingress"] == [
        {"ports": [{"port": 6379}], "from": [replicas]}
    ]


async def test_turning_the_webhook_off_drops_its_registration_and_its_rights(render):
    with_it, without = await render(), await render("--set=webhook.enabled=false")
    roles = {(kind, "rouse-webhook") for kind in ("ClusterRole", "ClusterRoleBinding")}
    assert with_it.keys() - without.keys() == {("MutatingWebhookConfiguration", "rouse"), *roles}
    assert "ROUSE_WEBHOOK_LISTEN" not in variables(without)
