"""Short ways to write a network, and gangs that care about it, for the bench."""

from tests.support.bench_objects import group, manifest, node, pod

RACK, BLOCK = "example.com/rack", "example.com/block"


def exactly(name, kind="Node"):
    return {"type": kind, "selector": {"exactMatch": {"name": name}}}


def matching(pattern, kind="Node"):
    return {"type": kind, "selector": {"regexMatch": {"pattern": pattern}}}


def labelled(labels, kind="Node"):
    return {"type": kind, "selector": {"labelMatch": {"matchLabels": labels}}}


def hypernode(name, tier, *members, **spec):
    return manifest("HyperNode", name, spec={"tier": tier, "members": list(members)} | spec)


def racks(**sizes):
    """Nodes `<rack>-0` and on, of 4 cpus. Racks whose names begin with the same letter share a block."""
    labels = {rack: {RACK: rack, BLOCK: rack[0]} for rack in sizes}
    return [
        [node(f"{rack}-{i}", labels=labels[rack]) for rack, size in sizes.items() for i in range(size)],
        [hypernode(rack, 1, matching(f"^{rack}-"), tierName="rack") for rack in sizes],
        [hypernode(f"block-{each}", 2, matching(f"^{each}", "HyperNode")) for each in {rack[0] for rack in sizes}],
    ]


def hard(tier):
    return {"networkTopology": {"highestTierName" if isinstance(tier, str) else "highestTierAllowed": tier}}


SOFT = {"networkTopology": {"mode": "soft"}}


def member(of, index, cpu=4, role="", **parts):
    notes = {"scheduling.k8s.io/group-name": of.rpartition("/")[2], "volcano.sh/task-spec": role}
    return pod(f"{of}-{index}", cpu, notes=notes, **parts)


def job(name, size, least=None, *, cpu=4, lot=None, labels=None, priority=0, **spec):
    """A PodGroup and its pods. With `lot`, each run of so many pods has the same label `part`."""
    made = group(name, least or size, **spec)
    made["metadata"]["labels"] = labels or {}
    parts = [{"part": str(index // lot)} if lot else {} for index in range(size)]
    return [made, [member(name, index, cpu, labels=parts[index], priority=priority) for index in range(size)]]


def subgroups(size, least=0, **policy):
    policy |= {"name": "part", "matchLabelKeys": ["part"], "subGroupSize": size, "minSubGroups": least}
    return {"subGroupPolicy": [policy]}


def apart(kind="required", tier=1, **term):
    term = {"podGroupSelector": {"matchLabels": {"model": "m"}}, "topologyTier": tier} | term
    return {"topologyAffinity": {"podGroupAntiAffinity": {kind: [term]}}}


def racks_of(bound, name=""):
    """In the order of the pods' numbers."""
    own = sorted((each for each in bound if each.startswith(name)), key=lambda each: (len(each), each))
    return [bound[each].rpartition("-")[0] for each in own]
