"""A cluster of one real node with Rouse's image on it, and the ways in which tests use it."""

import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from controlplane.sandbox.folders import scratch_folder
from tests.node import boot
from tests.node.images import BUSYBOX, Builder
from tests.node.namespaces import namespaces
from tests.node.tools import environment, fetch_tools, link, run

CHECKOUT = Path(__file__).parents[2]
IMAGE = "rouse:0.1.0"
RELEASED = "4eefb0d"
"""The commit of the last release."""
GPU = "nvidia.com/gpu"


def until(check, what, seconds=120):
    """Calls `check` until it returns something true, and returns that. A command that fails is tried again."""
    deadline, result = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if result := check():
                return result
        except AssertionError as error:
            result = error
        time.sleep(0.5)
    raise AssertionError(f"not within {seconds} s: {what} (last seen: {result})")


def pod_spec(resources, scheduler="rouse", *, stops_in=0, **more):
    """A pod that sleeps, and takes `stops_in` seconds to end once it is told to."""
    main = {
        "name": "main",
        "image": BUSYBOX,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", f"trap 'sleep {stops_in}; exit' TERM; sleep 3600 & wait"],
        "resources": {"limits": resources},
    }
    return {"schedulerName": scheduler, "restartPolicy": "Never", "containers": [main], **more}


def pod(name, *arguments, **more):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod_spec(*arguments, **more)}


def gang(name, size, *arguments, **more):
    """An Indexed Job, whose pods Rouse starts together or not at all."""
    spec = {"completionMode": "Indexed", "completions": size, "parallelism": size, "backoffLimit": 0}
    spec["template"] = {"spec": pod_spec(*arguments, **more)}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


class Cluster:
    def __init__(self, inside, folder):
        self.inside, self.folder = inside, folder
        self.image_size = 0
        self.released = None
        """A future of the last release's checkout and image, if they were asked for."""

    def kubectl(self, *arguments, **options):
        return self.inside.run("kubectl", *arguments, **options)

    def helm(self, *arguments):
        return self.inside.run("helm", "--namespace=rouse", *arguments, "--wait", "--timeout=240s")

    def rouse(self, *arguments):
        """Runs a command of this checkout as the cluster's administrator."""
        return self.inside.run_on_network(Path(sys.executable).with_name("rouse"), *arguments)

    def deploy(self, *arguments, checkout=CHECKOUT):
        """Installs or upgrades the chart, from a copy that the namespaces' root can read."""
        shutil.rmtree(chart := self.folder / "chart", ignore_errors=True)
        shutil.copytree(checkout / "deploy/chart", chart)
        fixed = "--create-namespace", "--set=image.repository=rouse"
        self.helm("upgrade", "--install", "rouse", chart, *fixed, *arguments)
        until(self._service_connects, "kube-proxy routes the Service")

    def _service_connects(self):
        """Helm returns when the pods are ready, which is before kube-proxy has written their rules."""
        address = self.get("service", "rouse", "--namespace=rouse")["spec"]["clusterIP"]
        connect = f"import socket; print(socket.create_connection(({address!r}, 8080), 5))"
        return self.inside.run_on_network(sys.executable, "-c", connect)

    def load(self, archive):
        """Puts an image on the node, and returns its size in bytes."""
        until(lambda: self.inside.run("ctr", "version"), "containerd answers")
        self.inside.run("ctr", "--namespace=k8s.io", "images", "import", archive)
        size = archive.stat().st_size
        archive.unlink()
        return size

    def create(self, *objects):
        self.kubectl("create", "--filename=-", input="".join(map(json.dumps, objects)))

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def pods(self, namespace="default"):
        return {each["metadata"]["name"]: each for each in self.get("pods", f"--namespace={namespace}")["items"]}

    def phases(self, prefix=""):
        return {name: each["status"]["phase"] for name, each in self.pods().items() if name.startswith(prefix)}

    def running(self, prefix, count=1):
        until(lambda: list(self.phases(prefix).values()) == ["Running"] * count, f"{count} of {prefix} run")

    def clear(self):
        """Deletes the tests' work. Pods that wait go first, so that none starts in the room of the others."""
        self.kubectl("delete", "jobs", "--all", "--cascade=orphan")
        self.kubectl("delete", "pods", "--field-selector=spec.nodeName=")
        self.kubectl("delete", "pods", "--all", "--grace-period=1")

    def report(self):
        """What someone who looks into a failure wants to see first."""
        parts = [
            f"{name} has ended:\n{(self.folder / f'{name}.log').read_text()[-3000:]}"
            for name, daemon in self.inside.daemons.items()
            if daemon.poll() is not None
        ]
        for command in (
            "get pods --all-namespaces --output=wide",
            "events --all-namespaces",
            "logs --namespace=rouse --selector=app.kubernetes.io/name=rouse --prefix --tail=15",
        ):
            with suppress(AssertionError):
                parts.append("\n".join(self.kubectl(*command.split()).splitlines()[-80:]))
        return "\n\n".join(parts)


def _gpu_plugin():
    main = {
        "name": "main",
        "image": IMAGE,
        "command": ["python", "-c", Path(__file__).with_name("gpu_plugin.py").read_text()],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": "plugins", "mountPath": "/plugins"}],
    }
    spec = {
        "priorityClassName": "system-node-critical",
        "volumes": [{"name": "plugins", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}],
        "containers": [main],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "gpus", "namespace": "kube-system"}, "spec": spec}


@contextmanager
def open_cluster(with_released):
    """Starts the node, with four GPUs and the image of this checkout. Rouse is not installed yet."""
    cached = fetch_tools()
    with scratch_folder() as folder, ThreadPoolExecutor(1) as builds:
        # The namespaces' root cannot read the user's cache.
        folder.chmod(0o755)
        tools, state = shutil.copytree(cached, folder / "tools", True, copy_function=link), folder / "state"
        builder = Builder(cached)
        stand_ins = builds.submit(builder.stand_ins, folder)
        own = builds.submit(builder.rouse, CHECKOUT, IMAGE, folder)
        variables = environment(tools) | {"HOME": str(state), "KUBECONFIG": f"{state}/super-admin.conf"}
        with namespaces(state, variables) as inside:
            cluster = Cluster(inside, folder)
            try:
                _start(cluster, state, tools, stand_ins, own)
            except AssertionError as error:
                error.add_note(cluster.report())
                raise
            if with_released:
                cluster.released = builds.submit(_build_released, builder, folder)
            yield cluster


def _build_released(builder, folder):
    (checkout := folder / "released").mkdir()
    run("git", "-C", CHECKOUT, "archive", f"--output={checkout}.tar", RELEASED)
    run("tar", "--extract", f"--file={checkout}.tar", cwd=checkout)
    return checkout, builder.rouse(checkout, "rouse:released", folder)


def _start(cluster, state, tools, stand_ins, own):
    boot.boot(cluster.inside, state, tools)
    for archive in stand_ins.result():
        cluster.load(archive)
    until(lambda: cluster.kubectl("get", "--raw=/readyz"), "the API server is ready")
    boot.join(cluster.inside)
    until(lambda: cluster.get("serviceaccount", "default", "--namespace=kube-system"), "pods can be created")
    cluster.image_size = cluster.load(own.result())
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    cluster.create(_gpu_plugin(), urgent | {"value": 1000})
    until(lambda: cluster.get("node", boot.NAME)["status"]["allocatable"].get(GPU) == "4", "the node has GPUs")
