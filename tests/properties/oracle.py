"""Kubernetes' placement rules as plain loops over manifests. It shares no code with Rouse.

A new constraint is a method that takes a pod and a node, named in `Oracle.RULES`.
"""

import json
from typing import NamedTuple

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ACK = "pod-group.scheduling.sigs.k8s.io"
ZONE = "topology.kubernetes.io/zone"


class Placed(NamedTuple):
    pod: dict
    node: str
    volumes: dict
    """For a pod that is not bound yet: the volume chosen for each claim, or "" to have one made."""


def dig(obj, *path, default=None):
    for field in path:
        obj = (obj or {}).get(field)
    return default if obj is None else obj


def name(obj):
    return "/".join(filter(None, (dig(obj, "metadata", "namespace"), obj["metadata"]["name"])))


def labels(obj):
    return dig(obj, "metadata", "labels", default={})


def notes(obj):
    return obj["metadata"]["annotations"]


def holds(expression, given):
    value, values = given.get(expression["key"]), expression.get("values", [])
    if expression["operator"] in ("Gt", "Lt"):
        return value is not None and (int(value) - int(values[0])) * {"Gt": 1, "Lt": -1}[expression["operator"]] > 0
    answers = {"In": value in values, "NotIn": value not in values, "Exists": value is not None}
    return answers.get(expression["operator"], value is None)


def selects(selector, given):
    if selector is None:
        return False
    exact = selector.get("matchLabels", {}).items() <= given.items()
    return exact and all(holds(each, given) for each in selector.get("matchExpressions", []))


def admits(required, node):
    return required is None or any(
        term["matchExpressions"] and selects(term, labels(node)) for term in required["nodeSelectorTerms"]
    )


def finished(pod):
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def terminating(obj):
    return "deletionTimestamp" in obj["metadata"]


def requests(pod):
    return {"pods": 1} | {key: int(n) for key, n in pod["spec"]["containers"][0]["resources"]["requests"].items()}


def terms(pod, kind):
    return dig(pod, "spec", "affinity", kind, REQUIRED, default=[])


def claim_names(pod):
    space = pod["metadata"]["namespace"]
    return [f"{space}/{each['persistentVolumeClaim']['claimName']}" for each in pod["spec"]["volumes"]]


def gang_of(pod):
    """The kind of its group object, or ACK for a gang declared by labels; and its name."""
    space = pod["metadata"]["namespace"]
    for kind, found in (
        (ACK, labels(pod).get(f"{ACK}/name")),
        ("scheduling.x-k8s.io/v1alpha1", labels(pod).get("scheduling.x-k8s.io/pod-group")),
        ("scheduling.volcano.sh/v1beta1", notes(pod).get("scheduling.k8s.io/group-name")),
    ):
        if found:
            return kind, f"{space}/{found}"
    return None


class Oracle:
    RULES = ("room", "taints", "node_affinity", "ports", "affinity", "anti_affinity", "spread", "volumes", "attachable")

    def __init__(self, objects, claimed=()):
        self.objects = objects
        self.nodes = {name(node): node for node in self.all("Node")}
        bound = [pod for pod in self.all("Pod") if "nodeName" in pod["spec"] and not finished(pod)]
        self.placed = [Placed(pod, pod["spec"]["nodeName"], {}) for pod in bound] + list(claimed)

    def all(self, kind):
        return [obj for obj in self.objects.values() if obj["kind"] == kind]

    def waiting(self):
        placed = {name(each.pod) for each in self.placed}
        ours = [pod for pod in self.all("Pod") if pod["spec"]["schedulerName"] == "rouse" and name(pod) not in placed]
        return [pod for pod in ours if not (finished(pod) or terminating(pod) or pod["spec"].get("schedulingGates"))]

    def broken_rule(self, pod, node):
        return next((rule for rule in self.RULES if not getattr(self, rule)(pod, node)), None)

    def pods_on(self, node):
        return [each.pod for each in self.placed if each.node == name(node)]

    def room(self, pod, node):
        return all(
            sum(requests(each).get(key, 0) for each in (pod, *self.pods_on(node)))
            <= int(node["status"]["allocatable"].get(key, 0))
            for key in requests(pod)
        )

    def taints(self, pod, node):
        taints = [each for each in node["spec"].get("taints", []) if each["effect"] != "PreferNoSchedule"]
        if node["spec"].get("unschedulable"):
            taints.append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "value": ""})
        return all(
            any(
                each.get("effect", taint["effect"]) == taint["effect"]
                and each.get("key", taint["key"]) == taint["key"]
                and (each.get("operator") == "Exists" or each.get("value", "") == taint["value"])
                for each in pod["spec"].get("tolerations", [])
            )
            for taint in taints
        )

    def node_affinity(self, pod, node):
        exact = pod["spec"].get("nodeSelector", {}).items() <= labels(node).items()
        return exact and admits(dig(pod, "spec", "affinity", "nodeAffinity", REQUIRED), node)

    def ports(self, pod, node):
        return not any(
            (mine["hostPort"], mine.get("protocol", "TCP")) == (theirs["hostPort"], theirs.get("protocol", "TCP"))
            and ("hostIP" not in mine or "hostIP" not in theirs or mine["hostIP"] == theirs["hostIP"])
            for mine in pod["spec"]["containers"][0]["ports"]
            for other in self.pods_on(node)
            for theirs in other["spec"]["containers"][0]["ports"]
        )

    def targets(self, term, owner, pod):
        space = pod["metadata"]["namespace"]
        if "namespaces" in term or "namespaceSelector" in term:
            by_label = selects(term.get("namespaceSelector"), labels(self.objects.get(("Namespace", space))))
            in_scope = by_label or space in term.get("namespaces", [])
        else:
            in_scope = space == owner["metadata"]["namespace"]
        return in_scope and selects(term.get("labelSelector"), labels(pod))

    def together(self, term, node, other_name):
        value = labels(node).get(term["topologyKey"])
        return value is not None and value == labels(self.nodes.get(other_name)).get(term["topologyKey"])

    def affinity(self, pod, node):
        wanted = terms(pod, "podAffinity")
        if not all(term["topologyKey"] in labels(node) for term in wanted):
            return False
        partners = [each.node for each in self.placed if all(self.targets(term, pod, each.pod) for term in wanted)]
        if all(any(self.together(term, node, at) for at in partners) for term in wanted):
            return True
        exist = any(term["topologyKey"] in labels(self.nodes.get(at)) for term in wanted for at in partners)
        return not exist and all(self.targets(term, pod, pod) for term in wanted)

    def anti_affinity(self, pod, node):
        return not any(
            self.targets(term, owner, target) and self.together(term, node, each.node)
            for each in self.placed
            for owner, target in ((pod, each.pod), (each.pod, pod))
            for term in terms(owner, "podAntiAffinity")
        )

    def spread(self, pod, node):
        stated = pod["spec"].get("topologySpreadConstraints", [])
        hard = [each for each in stated if each["whenUnsatisfiable"] == "DoNotSchedule"]
        for rule in hard:
            key, counts = rule["topologyKey"], {}
            for other in self.nodes.values():
                if (
                    all(each["topologyKey"] in labels(other) for each in hard)
                    and (rule.get("nodeAffinityPolicy") == "Ignore" or self.node_affinity(pod, other))
                    and (rule.get("nodeTaintsPolicy") != "Honor" or self.taints(pod, other))
                ):
                    here = sum(self.targets(rule, pod, each) and not terminating(each) for each in self.pods_on(other))
                    counts[labels(other)[key]] = counts.get(labels(other)[key], 0) + here
            least = min(counts.values()) if len(counts) >= rule.get("minDomains", 1) else 0
            skew = counts.get(labels(node).get(key), 0) + self.targets(rule, pod, pod) - least
            if key not in labels(node) or skew > rule["maxSkew"]:
                return False
        return True

    def volumes(self, pod, node):
        return self.volume_choices(pod, node) is not None

    def volume_choices(self, pod, node):
        """For the claims that wait for a pod. None when some claim cannot be served on the node."""
        claims = [self.objects.get(("PersistentVolumeClaim", key)) for key in claim_names(pod)]
        if not all(claims) or any(map(terminating, claims)):
            return None
        chosen = {}
        for claim in sorted(claims, key=lambda claim: (self.size(claim), name(claim))):
            in_use = any(name(claim) in claim_names(each.pod) for each in self.placed)
            if in_use and "ReadWriteOncePod" in claim["spec"]["accessModes"]:
                return None
            if "pv.kubernetes.io/bind-completed" in notes(claim):
                volume = self.objects.get(("PersistentVolume", claim["spec"]["volumeName"]))
                if not (volume and self.reaches(volume, node)):
                    return None
            else:
                chosen[name(claim)] = self.supply(claim, node, chosen.values())
        return None if None in chosen.values() else chosen

    def size(self, obj):
        return int((obj["spec"].get("capacity") or obj["spec"]["resources"]["requests"])["storage"])

    def reaches(self, volume, node):
        zones, zone = labels(volume).get(ZONE), labels(node).get(ZONE)
        in_zone = zones is None or zone is None or zone in zones.split("__")
        return in_zone and admits(dig(volume, "spec", "nodeAffinity", "required"), node)

    def supply(self, claim, node, taken):
        kind = self.objects.get(("StorageClass", claim["spec"]["storageClassName"]))
        if not kind or kind["volumeBindingMode"] != "WaitForFirstConsumer" or "volumeName" in claim["spec"]:
            return None
        earlier = [(each.volumes[name(claim)], each.node) for each in self.placed if name(claim) in each.volumes]
        promised, at = earlier[0] if earlier else ("", None)
        if pinned := notes(claim).get("volume.kubernetes.io/selected-node") or (not promised and at):
            return "" if pinned == name(node) and self.can_provision(kind, claim, node) else None
        suitable = [each for each in self.all("PersistentVolume") if self.suits(each, claim)]
        meant = [each for each in suitable if "claimRef" in each["spec"] or name(each) == promised]
        spoken_for = [volume for each in self.placed for volume in each.volumes.values()]
        free = [each for each in suitable if name(each) not in spoken_for]
        for volume in sorted(meant or free, key=lambda volume: (self.size(volume), name(volume))):
            if name(volume) not in taken and self.reaches(volume, node):
                return name(volume)
        return "" if not meant and self.can_provision(kind, claim, node) else None

    def suits(self, volume, claim):
        spec = volume["spec"]
        if spec["storageClassName"] != claim["spec"]["storageClassName"] or self.size(volume) < self.size(claim):
            return False
        if "claimRef" in spec:
            return spec["claimRef"].items() <= claim["metadata"].items()
        return volume["status"]["phase"] == "Available" and {*claim["spec"]["accessModes"]} <= {*spec["accessModes"]}

    def can_provision(self, kind, claim, node):
        zones = [each["matchLabelExpressions"][0]["values"] for each in kind["allowedTopologies"]]
        if kind["provisioner"] == "kubernetes.io/no-provisioner" or (zones and labels(node).get(ZONE) not in zones[0]):
            return False
        return not dig(self.objects.get(("CSIDriver", kind["provisioner"])), "spec", "storageCapacity") or any(
            each["storageClassName"] == name(kind)
            and selects(each["nodeTopology"], labels(node))
            and int(each["capacity"]) >= self.size(claim)
            for each in self.all("CSIStorageCapacity")
        )

    def disk(self, volume_name):
        csi = dig(self.objects.get(("PersistentVolume", volume_name)), "spec", "csi")
        return csi and (csi["driver"], csi["volumeHandle"])

    def disks(self, pod):
        for key in claim_names(pod):
            spec = dig(self.objects.get(("PersistentVolumeClaim", key)), "spec", default={})
            if ("PersistentVolume", spec.get("volumeName")) in self.objects:
                yield self.disk(spec["volumeName"])
            elif kind := self.objects.get(("StorageClass", spec.get("storageClassName"))):
                yield kind["provisioner"], key

    def attachable(self, pod, node):
        for driver in dig(self.objects.get(("CSINode", name(node))), "spec", "drivers", default=[]):
            held = {disk for each in self.pods_on(node) for disk in self.disks(each)}
            here = [each["spec"] for each in self.all("VolumeAttachment") if each["spec"]["nodeName"] == name(node)]
            held |= {self.disk(each["source"]["persistentVolumeName"]) for each in here}
            held, new = ({d for d in disks if d and d[0] == driver["name"]} for disks in (held, self.disks(pod)))
            if new - held and len(held | new) > driver["allocatable"]["count"]:
                return False
        return True

    def members(self, gang):
        return [pod for pod in self.all("Pod") if gang_of(pod) == gang and not terminating(pod)]

    def start_broke_off(self, pod):
        """Whether the ring of the members that were started with it leads to one that is not bound."""
        by_uid = {f"v1:{each['metadata']['uid']}": each for each in self.all("Pod") if "nodeName" in each["spec"]}
        for _ in by_uid:
            if "rouse.scheduler/next-member" not in notes(pod):
                break
            if not (pod := by_uid.get(notes(pod)["rouse.scheduler/next-member"])):
                return True
        return False

    def has_quorum(self, gang, partners=True):
        """Whether the placed members are enough. Which wave or run a member is of is left to the scenarios."""
        members, placed = self.members(gang), {name(each.pod) for each in self.placed}
        live = [pod for pod in members if not finished(pod)]
        spec = dig(self.objects.get(gang), "spec", default={})
        minimum = spec.get("minMember") or max((int(labels(p).get(f"{ACK}/min-available", 0)) for p in live), default=0)
        policies = {labels(pod).get(f"{ACK}/match-policy") for pod in live}
        with_done = "volcano" in gang[0] or not partners or policies != {"waiting-and-running"}
        done = [pod for pod in members if dig(pod, "status", "phase") == "Succeeded"]
        counted = [pod for pod in live if name(pod) in placed] + [
            p for p in done if with_done or self.start_broke_off(p)
        ]
        ran = any(finished(pod) or "nodeName" in pod["spec"] for pod in members)
        roles = [notes(pod).get("volcano.sh/task-spec") for pod in counted]
        enough = len(counted) >= minimum and all(roles.count(r) >= n for r, n in spec.get("minTaskMember", {}).items())
        listed = {(ACK, each) for pod in live for each in json.loads(notes(pod).get(f"{ACK}/groups", "[]"))}
        own = (enough and bool(counted) and (minimum > 0 or not partners)) or (ran and "once-satisfied" in policies)
        running = any(
            "nodeName" in pod["spec"] and not finished(pod) for each in {gang, *listed} for pod in self.members(each)
        )
        return own and (running or not partners or all(self.has_quorum(each, False) for each in listed - {gang}))

    def gang_fits(self, gang, seen=None):
        """Tries every member on every node, in every order."""
        seen = set() if seen is None else seen
        state = frozenset((name(each.pod), each.node, *each.volumes.items()) for each in self.placed)
        if state in seen:
            return False
        seen.add(state)
        if self.has_quorum(gang):
            return True
        alike = {repr((p["spec"], labels(p), notes(p))): p for p in self.waiting() if gang_of(p) == gang}
        for pod in alike.values():
            for node in self.nodes.values():
                if not self.broken_rule(pod, node):
                    self.placed.append(Placed(pod, name(node), self.volume_choices(pod, node)))
                    fits = self.gang_fits(gang, seen)
                    self.placed.pop()
                    if fits:
                        return True
        return False
