"""Who reaches the replicas' API and metrics, and how. That they are ready shows that the kubelet's probes do."""

import json
import sys

import pytest

from tests.node.cluster import pod, until
from tests.node.test_image import in_replica

ASK = """
import http.client, socket, ssl, sys
address, path, token, authority = sys.argv[1:]
connection = http.client.HTTPConnection(address, 8080, timeout=20)
connection.connect()
if authority:
    trust = ssl.create_default_context(cadata=authority)
    connection.sock = trust.wrap_socket(connection.sock, server_hostname="rouse.rouse.svc")
try:
    connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
    print(connection.getresponse().status)
except ConnectionError:
    print(0)
"""
"""Prints the status of an answer, or 0 if there is none."""


@pytest.fixture(scope="module")
def service(node, installed):
    return node.get("service", "rouse", "--namespace=rouse")["spec"]["clusterIP"]


@pytest.fixture(scope="module")
def authority(node, installed):
    return node.get("configmap", "rouse-authority", "--namespace=rouse")["data"]["ca.crt"]


def token_of(cluster, account):
    cluster.kubectl("create", "serviceaccount", account)
    return cluster.kubectl("create", "token", account).strip()


def test_metrics_need_tls_and_a_token_with_the_right(cluster, service, authority):
    def status(token="", trusted=authority):
        return int(cluster.inside.run_on_network(sys.executable, "-c", ASK, service, "/metrics", token, trusted))

    role = "--clusterrole=rouse-metrics", "--serviceaccount=default:scraper"
    cluster.kubectl("create", "clusterrolebinding", "scraper", *role)
    tokens = "", token_of(cluster, "nobody"), token_of(cluster, "scraper")
    assert [status(each) for each in tokens] == [401, 403, 200]
    assert status(trusted="") == 0


def test_a_caller_on_a_pods_loopback_needs_a_token(cluster, authority):
    assert int(in_replica(cluster, "python", "-c", ASK, "127.0.0.1", "/api/v1/jobs", "", authority)) == 401


def test_the_commands_work_on_every_route_and_show_a_tenant_nothing_of_others(cluster, service):
    cluster.create(pod("too-large", {"cpu": "1000"}))
    (small := cluster.folder / "small.json").write_text(json.dumps(pod("small", {"cpu": "1m"})))
    kubeconfig = json.loads(cluster.kubectl("config", "view", "--raw", "--output=json"))
    kubeconfig["users"][0]["user"] = {"token": token_of(cluster, "tenant")}
    (tenant := cluster.folder / "tenant.json").write_text(json.dumps(kubeconfig))

    for route in ("--via=service", "--via=port-forward", f"--url=https://{service}:8080"):
        until(lambda route=route: "too-large" in cluster.rouse("jobs", "-A", route), f"it is listed with {route}", 30)
    with pytest.raises(AssertionError, match="Insufficient cpu"):  # It exits with 3, since the pod waits.
        cluster.rouse("why", "pod/too-large")
    assert "small" in cluster.rouse("what-if", "-f", small)
    assert "too-large" not in cluster.rouse("jobs", "-A", f"--kubeconfig={tenant}")
