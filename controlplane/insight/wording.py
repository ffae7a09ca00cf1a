"""Each reason in plain words, and what to do about it where the planner can prove no change."""

from typing import NamedTuple

from cache.model.decision import Reason


class Wording(NamedTuple):
    summary: str
    advice: str


WORDING = {
    Reason.INVALID: Wording(
        "It cannot be scheduled as it is written.", "Correct the field that the message names, and submit it again"
    ),
    Reason.GROUP_MISSING: Wording(
        "It belongs to a group that does not exist.", "Create the group that the message names"
    ),
    Reason.MEMBERS_MISSING: Wording(
        "Its gang has fewer pods than it needs to start.", "Create the missing pods, or remove their scheduling gates"
    ),
    Reason.NO_NODES: Wording("The cluster has no nodes.", "Add a node that is large enough for it"),
    Reason.NODE_SELECTOR: Wording(
        "No node has the labels that it asks for.", "Label a node to match, or add one that does"
    ),
    Reason.TAINT: Wording(
        "The nodes that it could use are tainted or cordoned.", "Bring one of those nodes into use, or add another"
    ),
    Reason.NODE_FEATURES: Wording(
        "No node has a feature that its spec needs.", "Enable the feature on a node, or do without it"
    ),
    Reason.HOST_PORT: Wording("A host port that it needs is taken.", "Use another host port, or none"),
    Reason.POD_AFFINITY: Wording(
        "It must run near pods that are not there.", "Start a pod that its affinity selects, where it has room"
    ),
    Reason.POD_ANTI_AFFINITY: Wording(
        "An anti-affinity rule keeps it away from the nodes.", "Add a node in a domain that the rule leaves open"
    ),
    Reason.TOPOLOGY_SPREAD: Wording(
        "Placing it would spread its pods too unevenly.", "Make room in the domain that has the fewest of its pods"
    ),
    Reason.VOLUME: Wording(
        "A volume that it needs is missing, in use or out of reach.",
        "Provide the claim that the message names, with a volume that its nodes can reach",
    ),
    Reason.ATTACH_LIMIT: Wording(
        "The nodes cannot attach any more volumes.", "Mount fewer volumes, or add a node that can attach them"
    ),
    Reason.DEVICES: Wording(
        "The devices that it claims are missing or in use.",
        "Claim fewer devices or other ones, or provide what the message names",
    ),
    Reason.CARDS: Wording(
        "No GPU, or set of GPUs, has the room that it needs.", "Ask for fewer GPUs, or for a smaller share of each"
    ),
    Reason.NUMA: Wording(
        "No node has enough free within the NUMA nodes that it may use.", "Ask for less, or relax its NUMA policy"
    ),
    Reason.RESOURCE_POLICY: Wording(
        "Its resource policy rules out the nodes that have room.",
        "Raise the cap of one of the policy's units, or add nodes to one",
    ),
    Reason.NETWORK_TOPOLOGY: Wording(
        "No part of the network has room for its pods together.", "Allow a wider domain, or free one of that level"
    ),
    Reason.RESOURCES: Wording(
        "The nodes that it may use have too little free.", "Ask for less, or add nodes that are large enough for it"
    ),
    Reason.NO_ARRANGEMENT: Wording(
        "Each of its pods would fit, but not all of them together.", "Make some of its pods smaller, or add a node"
    ),
    Reason.QUEUE_MISSING: Wording(
        "The queue that it names does not exist.", "Create the queue that the message names, or name another"
    ),
    Reason.QUEUE_INACTIVE: Wording(
        "Its queue is stopped or has a fault.", "Resume or repair the queue that the message names"
    ),
    Reason.UNREADABLE: Wording(
        "It depends on a kind of object that Rouse cannot read.", "Have an administrator mend it as the message says"
    ),
    Reason.NOT_ALLOWED: Wording(
        "Its queue does not admit its namespace, its run time or its priority class.",
        "Change what the message names, or submit it to another queue",
    ),
    Reason.NO_FLAVOR: Wording(
        "Its queue has no flavor that suits it.", "Give its queue a flavor with quota for all that it asks for"
    ),
    Reason.OVER_LIMIT: Wording(
        "It asks for more than its queue can ever give.", "Ask for less, or raise its queue's quota"
    ),
    Reason.QUOTA: Wording("Its queue has too little quota left.", "Ask for less, or raise its queue's quota"),
    Reason.QUEUE_ORDER: Wording("Other jobs in its queue must start first.", "Start or remove the jobs ahead of it"),
    Reason.HELD: Wording("It has been put on hold.", "Release it with rouse release"),
    Reason.BUDGET: Wording("Its queue has spent its budget.", "Raise the budget in the queue's QueuePolicy"),
    Reason.PREEMPTING: Wording(
        "Other work is being evicted to make room for it.", "Nothing: it starts once that work has left"
    ),
    Reason.BOOKED: Wording(
        "The nodes that it could use are booked.",
        "State a run time that ends before the booking starts, or wait for its end",
    ),
    Reason.RESERVED: Wording(
        "The room that it could use is reserved for another job.",
        "State a run time that ends before that job starts, or mark it as evictable",
    ),
}
