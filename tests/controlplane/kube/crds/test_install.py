import asyncio
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from controlplane.cli.main import main
from controlplane.kube.crds import gangs
from controlplane.kube.crds.install import install
from controlplane.kube.crds.table import DEFINITIONS
from controlplane.runtime.errors import UserError
from controlplane.sandbox.cluster import Sandbox
from watchers.api import kinds
from watchers.api.client import connect
from watchers.api.protocol import MERGE_PATCH, ApiError

each_pod_group = pytest.mark.parametrize("definition", gangs.DEFINITIONS, ids=lambda definition: definition.name)


@pytest.fixture(scope="module")
async def cluster(binaries):
    """Its own, because other tests install the definitions in the shared one."""
    async with Sandbox(controllers=False, kubelets=False) as sandbox:
        yield sandbox


async def output(*command):
    ended = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


async def create(api, definition, name, spec, version=None):
    await install(api, definition)
    kind = definition.served_as(version or definition.versions[0])
    body = {"apiVersion": kind.api_version, "kind": definition.kind, "metadata": {"name": name}, "spec": spec}
    return await api.call("POST", kind.path("default" if definition.namespaced else ""), body)


def test_printing_gives_every_manifest_in_full(capsys):
    assert main(["crds"]) == 0
    printed = capsys.readouterr().out
    assert list(yaml.safe_load_all(printed)) == [definition.manifest() for definition in DEFINITIONS]
    assert "&id" not in printed


async def test_two_commands_at_once_create_each_definition_once(cluster):
    command = (sys.executable, "-m", "controlplane.cli", "crds", "--apply", "--kubeconfig", cluster.kubeconfig)
    lines = "".join(await asyncio.gather(output(*command), output(*command))).splitlines()
    assert sorted(lines) == sorted(f"{d.name} {end}" for d in DEFINITIONS for end in ("created", "already exists"))


async def test_racing_installers_all_return_once_it_is_served(cluster):
    definition = replace(DEFINITIONS[0], group="race.example.org")
    outcomes = await asyncio.gather(*(install(cluster.api, definition) for _ in range(4)))
    assert sorted(outcomes) == ["already exists"] * 3 + ["created"]
    assert (await cluster.api.call("GET", definition.served_as("v1alpha1").path()))["items"] == []


async def test_an_existing_definition_is_left_alone(cluster):
    ours = replace(DEFINITIONS[0], group="theirs.example.org")
    await install(cluster.api, replace(ours, versions=("v9",)))
    before = await cluster.api.call("GET", kinds.DEFINITIONS.path(name=ours.name))
    assert await install(cluster.api, ours) == "already exists, but does not serve v1alpha1, which Rouse reads"
    assert await cluster.api.call("GET", kinds.DEFINITIONS.path(name=ours.name)) == before


async def test_a_definition_that_is_being_deleted_is_made_again(cluster):
    definition = replace(DEFINITIONS[0], group="deleted.example.org")
    await install(cluster.api, definition)
    await cluster.api.call("DELETE", kinds.DEFINITIONS.path(name=definition.name))
    assert await install(cluster.api, definition) == "created"


async def test_a_clash_of_names_is_explained(cluster):
    first = replace(DEFINITIONS[0], group="clash.example.org")
    await install(cluster.api, first)
    with pytest.raises(UserError, match=r"others.clash.example.org is not served after 2s: its names clash"):
        await install(cluster.api, replace(first, plural="others"), timeout=2)


async def test_a_refusal_is_explained(cluster):
    pair = cluster.authority.client("tenant")
    kubeconfig = cluster.write_kubeconfig({"client-certificate": str(pair.certificate), "client-key": str(pair.key)})
    async with connect(kubeconfig=kubeconfig) as api:
        with pytest.raises(UserError, match=r"cannot install podgroups.*403.*tenant"):
            await install(api, DEFINITIONS[0])


@each_pod_group
async def test_unread_fields_are_kept_and_status_is_written_where_the_dialect_writes_it(cluster, definition):
    spec = {"minMember": 2, "minResources": {"cpu": 1, "memory": "1.5Gi"}, "later": {"deep": [1]}}
    assert (await create(cluster.api, definition, "kept", spec))["spec"] == spec
    status = {"phase": "Running", "running": 2, "conditions": [{"type": "Scheduled"}]}
    path = definition.served_as(definition.versions[0]).path("default", "kept")
    path += "" if "volcano" in definition.group else "/status"
    assert (await cluster.api.call("PATCH", path, {"status": status}, content_type=MERGE_PATCH))["status"] == status
    kubectl = (cluster.binaries.kubectl, "--kubeconfig", cluster.kubeconfig, "--cache-dir", cluster.folder / "cache")
    name = (*definition.short_names, definition.plural)[0]
    listed = await output(*kubectl, "get", f"{name}.{definition.group}", "kept", "--no-headers")
    assert listed.split()[:4] == ["kept", "Running", "2", "2"]


@each_pod_group
@pytest.mark.parametrize(
    "spec",
    [{"minMember": -1}, {"minMember": "2"}, {"minResources": {"cpu": "lots"}}, {"minResources": {"cpu": -1}}],
    ids=str,
)
async def test_read_fields_are_checked(cluster, definition, spec):
    with pytest.raises(ApiError, match=rf"422.*spec\.{next(iter(spec))}"):
        await create(cluster.api, definition, "wrong", spec)


@pytest.mark.parametrize("kind", ["ClusterQueue", "Cohort", "Queue", "NamespaceQueue", "ElasticQuota"])
async def test_a_bad_amount_in_a_queue_is_stored_for_rouse_to_report(cluster, kind):
    amounts = {"cpu": -1, "memory": "lots", "example.org/gpu": 0.5}
    quotas = [{"name": name, "nominalQuota": amount} for name, amount in amounts.items()]
    spec = {"min": amounts, "capability": amounts, "resourceGroups": [{"flavors": [{"resources": quotas}]}]}
    definition = next(each for each in DEFINITIONS if each.kind == kind)
    assert (await create(cluster.api, definition, "bad", spec))["spec"].items() >= spec.items()


async def test_a_v1beta1_manifest_is_kept_whole_and_listed_with_its_cohort(cluster):
    definition = next(each for each in DEFINITIONS if each.kind == "ClusterQueue")
    old = {"cohort": "old", "admissionChecks": ["a"], "flavorFungibility": {"whenCanBorrow": "Borrow"}}
    await create(cluster.api, definition, "second", {"cohortName": "new"})
    await create(cluster.api, definition, "first", old, "v1beta1")
    stored = await cluster.api.call("GET", definition.served_as("v1beta2").path(name="first"))
    assert stored["spec"].items() >= old.items()
    kubectl = (cluster.binaries.kubectl, "--kubeconfig", cluster.kubeconfig, "--cache-dir", cluster.folder / "cache")
    listed = await output(*kubectl, "get", "cq", "first", "second", "--no-headers")
    assert [line.split()[1] for line in listed.splitlines()] == ["old", "new"]
