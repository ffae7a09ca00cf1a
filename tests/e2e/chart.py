"""Real Helm on a sandbox, and a pod's container turned into a local command."""

import asyncio
import base64
import os
import re
from pathlib import Path

from controlplane.sandbox import manifests
from controlplane.sandbox.binaries import fetch_programs
from controlplane.sandbox.network import LOOPBACK

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "chart"
NAMESPACE = "rouse"


async def helm_program():
    [program] = await fetch_programs(("kubernetes-helm==4.2.0",), ["helm"])
    return program


async def run(*command, env=None, cwd=None):
    """Its exit status and its output."""
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(*map(str, command), stdout=pipe, stderr=pipe, env=env, cwd=cwd)
    try:
        output, errors = await child.communicate()
    finally:
        if child.returncode is None:
            child.kill()
    return child.returncode, (output + errors if child.returncode else output).decode()


def helm_environment(folder, kubeconfig=os.devnull):
    """Nothing of the user's own Helm or cluster."""
    return {"HOME": str(folder), "KUBECONFIG": str(kubeconfig), "PATH": os.environ["PATH"]}


async def helm(sandbox, *arguments):
    environment = helm_environment(sandbox.folder, sandbox.kubeconfig)
    status, output = await run(await helm_program(), "--namespace", NAMESPACE, *arguments, env=environment)
    assert status == 0, output
    return output


async def restricted_namespace(api):
    namespace = manifests.namespace(NAMESPACE)
    namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
    await manifests.create(api, namespace)


async def account(sandbox, namespace, name):
    token = await sandbox.api.call("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", {})
    return sandbox.write_kubeconfig({"token": token["status"]["token"]})


class Container:
    """What a kubelet would give the container of this pod spec, with `root` in place of its root folder."""

    def __init__(self, api, spec, root):
        self._api, self._spec, self._root = api, spec, root
        [self.spec] = spec["containers"]

    async def prepare(self):
        volumes = {volume["name"]: volume for volume in self._spec.get("volumes", ())}
        for mount in self.spec.get("volumeMounts", ()):
            (folder := Path(f"{self._root}{mount['mountPath']}")).mkdir(parents=True)
            for name, text in (await self._files(volumes[mount["name"]])).items():
                (folder / name).write_text(text)
        self.env = {each["name"]: await self._value(each) for each in self.spec.get("env") or ()}
        self.args = [re.sub(r"\$\((\w+)\)", lambda name: self.env[name[1]], word) for word in self.spec["args"]]
        return self

    async def _secret(self, name):
        data = (await self._api.call("GET", f"/api/v1/namespaces/{NAMESPACE}/secrets/{name}"))["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    async def _files(self, volume):
        if "secret" in volume:
            data = await self._secret(volume["secret"]["secretName"])
            return {item["path"]: data[item["key"]] for item in volume["secret"]["items"]}
        assert "emptyDir" in volume
        return {}

    async def _value(self, variable):
        if "valueFrom" not in variable:
            return variable["value"].replace("/etc/rouse/", f"{self._root}/etc/rouse/")
        if variable["valueFrom"].get("fieldRef", {}).get("fieldPath") == "status.podIP":
            return LOOPBACK
        reference = variable["valueFrom"]["secretKeyRef"]
        return (await self._secret(reference["name"]))[reference["key"]]
