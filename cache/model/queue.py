"""The one queue tree, onto which Kueue's, Volcano's and ACK's objects are all mapped."""

from collections import Counter
from collections.abc import Mapping
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from cache.model.queue_policy import NO_POLICY, QueuePolicy
from cache.model.resources import Resources
from cache.model.selectors import ANY_NODE, NodeSelector, Selector, Taint, Toleration
from cache.model.shape import NodePreference

QueueId = str
"""`kind/name`, such as `ClusterQueue/research` or `NamespaceQueue/team/train`. Users read it in messages."""

MAX_DEPTH = 32
"""Of the queue tree."""

FlavorResource = tuple[str, str]
"""What a quota counts: a flavor and a resource."""
Demand = tuple[tuple[FlavorResource, int], ...]
"""Sorted, with no zero amounts."""

NO_FLAVOR = ""
"""The flavor under which a queue without flavors counts everything."""
JOBS: FlavorResource = (NO_FLAVOR, "jobs")
"""Each workload in a queue without flavors takes one, so that `most_jobs` is a ceiling like any other."""


Limit = str
"""A ceiling that work is charged against besides its queue's quota: NON_PREEMPTIBLE, its user's, or the id of its
namespace's own quota. Its part of a demand has the flavor `~LIMIT|FLAVOR`, which sorts after every real one."""
NON_PREEMPTIBLE: Limit = "non-preemptible"
USER = "user "
"""Followed by a name, this is a user's limit, and the user as a tenant in the history of use."""
LARGE_JOBS = "large jobs"
"""A queue's large jobs together, as a tenant in the history of use."""
LARGE = 2 / 3
"""A job is large if it needs more than this part of what its queue can use of some resource."""
LIMIT_MARK = "~"


class Via(StrEnum):
    """The ways in which work names its queue."""

    LOCAL_QUEUE = "LocalQueue"
    VOLCANO_QUEUE = "Queue"
    NAMESPACE_QUEUE = "NamespaceQueue"
    QUOTA_NAME = "quota"
    NAMESPACE = "Namespace"
    """Work that names nothing, and falls under its namespace's quota if there is one. The name is empty."""


class QueueRef(NamedTuple):
    via: Via
    namespace: str
    """Of the work."""
    name: str = ""


VOLCANO_DEFAULT = "default"
"""While no such Volcano queue exists, work that names it counts as naming nothing."""


class Stop(Enum):
    NONE = auto()
    HOLD = auto()
    """Nothing new starts."""
    DRAIN = auto()
    """Nothing new starts, and admitted workloads are evicted."""


class Problem(NamedTuple):
    reason: str
    """For a condition, in the dialect's own word."""
    message: str
    """Names the object, the field and the cause."""


class Route(NamedTuple):
    """Where a reference leads."""

    queue: QueueId
    stop: Stop = Stop.NONE
    weight: float = 1
    """Of the reference's users, against the queue's other tenants."""
    problem: str = ""
    """Why work that comes this way may not start."""


class Quota(NamedTuple):
    """A queue's terms for one flavor resource. With neither `pool` nor `nominal`, it has only its children's
    guarantees."""

    flavor: str
    resource: str
    pool: int | None = None
    """A guarantee on top of its children's: Kueue's nominal quota."""
    nominal: int | None = None
    """A guarantee that includes its children's: Volcano's `deserved` and ACK's `min`."""
    guarantee: int = 0
    """Withheld from other queues even while idle."""
    lending_limit: int | None = None
    borrowing_limit: int | None = None
    ceiling: int | None = None
    """Volcano's `capability` and ACK's `max`."""


class FlavorGroup(NamedTuple):
    """Resources for which a pod set gets one flavor, and the flavors in order of preference."""

    resources: frozenset[str]
    flavors: tuple[str, ...]


class Extent(Enum):
    """What bounds a tree, besides the ceilings of its root."""

    OPEN = auto()
    GUARANTEES = auto()
    """Their sum: only what some queue leaves idle can be borrowed."""
    CLUSTER = auto()
    """What the nodes offer, so that guarantees can be withheld from it."""


class Whom(Enum):
    """Whom a job may evict, by priority."""

    NOBODY = auto()
    LOWER = auto()
    LOWER_OR_NEWER = auto()
    ANYBODY = auto()


class Preemption(NamedTuple):
    within: Whom = Whom.NOBODY
    """In its own queue."""
    reclaim: Whom = Whom.NOBODY
    """In the queues of its tree that are borrowing."""
    borrow_up_to: int | None = None
    """A job that borrows may evict borrowers of lower priority, up to this one. With None it may not."""


class Fungibility(NamedTuple):
    borrows_before_next: bool = True
    preempts_before_next: bool = False
    preempts_before_borrowing: bool = False


class Tenancy(Enum):
    """Whether past use orders a queue's tenants: its local queues, or else its namespaces."""

    IGNORED = auto()
    AFTER_PRIORITY = auto()
    BEFORE_PRIORITY = auto()


class Check(NamedTuple):
    name: str
    flavors: frozenset[str] = frozenset()
    """Empty for all."""
    finds_nodes: bool = False
    """It brings the nodes or takes the work elsewhere, so that the nodes which exist here decide nothing."""


class Queue(NamedTuple):
    id: QueueId
    parent: QueueId = ""
    quotas: tuple[Quota, ...] = ()
    groups: tuple[FlavorGroup, ...] | None = None
    """With None, every resource counts, under NO_FLAVOR. Otherwise one that no group covers is never admitted."""
    extent: Extent = Extent.OPEN
    """Read of a root only."""
    fair: bool = False
    """Whether shares, and not only priority and age, order it among its siblings."""
    fair_preemption: bool = False
    """Whether a job that borrows may evict from queues with a higher share."""
    weight: float = 1
    by_weight: bool = False
    """Whether its guarantee is a part of its parent's, by its weight among such siblings: Volcano's `proportion`."""
    priority: int = 0
    """Among its siblings: served first, and reclaimed from last."""
    strict: bool = False
    """No job passes a better-ranked one."""
    tenancy: Tenancy = Tenancy.IGNORED
    preemption: Preemption = Preemption()
    reclaimable: bool = True
    fungibility: Fungibility = Fungibility()
    namespaces: Selector = ()
    nodes: NodeSelector = ANY_NODE
    preferences: tuple[NodePreference, ...] = ()
    checks: tuple[Check, ...] = ()
    takes_suspended_jobs: bool = False
    """Whether suspended jobs that come to it without a queue label are released by it."""
    most_jobs: int | None = None
    """How many workloads may have quota at once, here and below."""
    stop: Stop = Stop.NONE
    """It applies to the subtree, as does `problem`."""
    problem: Problem | None = None
    policy: QueuePolicy = NO_POLICY


class Flavor(NamedTuple):
    name: str
    labels: tuple[tuple[str, str], ...] = ()
    taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str = ""
    autoscaled: bool | None = None
    """Its nodes appear when pods wait for them, so quota alone admits to it. None if it does not say."""
    levels: tuple[str, ...] = ()
    """The node labels of its topology, widest first."""


class QueueSetup(NamedTuple):
    queues: Mapping[QueueId, Queue]
    flavors: Mapping[str, Flavor]
    routes: Mapping[QueueRef, Route]
    """A route under the empty namespace serves every namespace that has none of its own."""


def queue_id(kind: str, name: str) -> QueueId:
    return f"{kind}/{name}"


def queue_name(queue: QueueId) -> str:
    return queue.partition("/")[2]


def tenant_of(ref: QueueRef) -> str:
    return f"{ref.namespace}/{ref.name}" if ref.via is Via.LOCAL_QUEUE else ref.namespace


def demand(amounts: Mapping[FlavorResource, int]) -> Demand:
    return tuple(sorted(each for each in amounts.items() if each[1]))


@lru_cache(maxsize=4096)
def unflavored(requests: Resources) -> Demand:
    return tuple(((NO_FLAVOR, name), amount) for name, amount in requests)


@lru_cache(maxsize=4096)
def with_limits(wanted: Demand, limits: tuple[Limit, ...]) -> Demand:
    """Return the demand together with what it takes of each limit. Only NON_PREEMPTIBLE tells flavors apart."""
    total = Counter(dict(wanted))
    for limit in limits:
        for (flavor, resource), amount in (each for each in wanted if each[0] != JOBS):
            total[f"{LIMIT_MARK}{limit}|{flavor if limit == NON_PREEMPTIBLE else NO_FLAVOR}", resource] += amount
    return demand(total)


def without_limits(wanted: Demand) -> Demand:
    if not wanted or wanted[-1][0][0] < LIMIT_MARK:
        return wanted
    return tuple(each for each in wanted if each[0][0] < LIMIT_MARK)


def limit_of(flavor_resource: FlavorResource) -> tuple[Limit, FlavorResource]:
    """Return the limit that a part of a demand is charged against, if any, and the plain flavor resource."""
    flavor, resource = flavor_resource
    limit, _, flavor = flavor.removeprefix(LIMIT_MARK).rpartition("|")
    return limit, (flavor, resource)
