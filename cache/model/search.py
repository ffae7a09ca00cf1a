"""The limits on the planner's searches, and what is kept when a search has to go on later.

Placing a gang and choosing victims are NP-hard, and nothing else runs while a job is planned, so every search is
bounded. It ends in one of three ways: it finds a solution, it proves that there is none, or it reaches a limit.
"""

from enum import StrEnum
from typing import NamedTuple


class Search(StrEnum):
    """The searches that can reach a limit. Each value completes "the search for"."""

    NODES = "nodes"
    DOMAINS = "topology domains"
    FLAVORS = "flavors"
    DEVICES = "devices"
    VICTIMS = "victims"
    RESERVATION = "a reservation"


class Limits(NamedTuple):
    """The limits of one planning attempt. A filtering is one pass of a pod set's constraints over all nodes."""

    filterings: int = 12_000
    """Of the whole attempt. After these no further search begins, though pods are still placed greedily."""
    greedy_filterings: int = 2000
    """Of one placement. After these no further greedy pass begins."""
    reorderings: int = 4
    domains: int = 32
    backtracking_steps: int = 600
    vain_steps: int = 150
    """Of all the attempt's backtracking that fails, and likewise the filterings in domains that turn out not to do.

    This one grows with the square of a long search's scale."""
    packing_states: int = 1 << 18
    packing_work: int = 40_000_000
    """States visited."""
    hard_parts: int = 8
    """Subgroups and slices with a required topology, for which every choice of domains is tried."""
    domain_choices: int = 512
    domain_states: int = 1 << 15
    """Over all choices of domains. The cost of one grows with the product of the pod sets' sizes."""
    domain_filterings: int = 8000
    flavors: int = 128
    """Flavors tried, over all combinations."""
    options: int = 8
    """Combinations of flavors for which victims or a reservation are sought."""
    breadth: int = 2048
    """Nodes, and members of each queue, among which victims are sought."""
    bans: int = 12
    """Sets of victims that are found and then turn out to break a rule."""
    exact_victims: int = 12
    """Candidates among which every set is tried, when taking them in order has failed."""
    victim_sets: int = 128
    sparing_filterings: int = 4000
    """Spent in vain on sparing victims. After these, a victim may be needless."""
    dead_ends: int = 6000
    """Of the search for devices, over all nodes."""
    states_on_a_node: int = 1000
    """Of the search for cards or CPUs that leave admitted workloads theirs."""


class Solution(NamedTuple):
    """What a long search has found. The planner checks it against the current state before it acts on it."""

    nodes: list[tuple[str, str]]
    """For each pod, its uid or its template's, and its node."""
    sets: list[tuple[int, list[str]]]
    """For each pod set of a workload, its size and its flavors."""
    victims: list[str]


_VAIN_FOR_A_POD = 8


class SearchBudget:
    """The limits of the planning attempt that is under way, and the searches that have reached theirs."""

    USUAL = Limits()

    def __init__(self) -> None:
        self.scale, self.brief = 1, False
        self.limits = self.USUAL
        self.solution: Solution | None = None
        """If set, the searches try this and nothing else."""
        self.filterings = self.vain_steps = self.vain_filterings = 0
        self.reached: set[Search] = set()

    @property
    def spent(self) -> bool:
        return self.filterings > self.limits.filterings

    @property
    def backtracking_steps(self) -> int:
        """How many the next search may take."""
        left = 0 if self.brief else self.scale * self.limits.vain_steps - self.vain_steps
        return max(1, min(self.limits.backtracking_steps, left))

    def is_futile(self, pods: int) -> bool:
        """Return whether so many domains were tried in vain, for so many pods, that a long search must try the rest."""
        most = self.scale * (self.limits.vain_steps + self.scale * _VAIN_FOR_A_POD * pods)
        return self.brief or self.vain_filterings > most

    def concerns(self, node: str) -> bool:
        """Return whether the searches may use this node."""
        return self.solution is None or any(node == each for _, each in self.solution.nodes)

    def renew(self, scale: int = 1, solution: Solution | None = None, *, brief: bool = False) -> None:
        """Begin an attempt, with `scale` times the usual limits. A `brief` one has nothing to spend in vain."""
        if scale != self.scale:
            self.scale, self.limits = scale, Limits._make(scale * limit for limit in self.USUAL)
        self.solution, self.brief, self.filterings, self.reached = solution, brief, 0, set()
        self.vain_steps = self.vain_filterings = 0


FEW_RESERVATIONS = 16
"""Beyond so many, the planner takes short cuts that keep each attempt from costing time for every one of them."""
