"""What is known of one ResourceClaim: from its object, from plans, and from the pods that use it."""

from dataclasses import dataclass, field

from cache.model.devices import DeviceAllocation, Picks, ResourceClaim


@dataclass(slots=True)
class ClaimState:
    record: ResourceClaim | None = None
    promised: dict[DeviceAllocation, int] = field(default_factory=dict)
    """By plans for pods that are not bound yet."""
    noted: dict[DeviceAllocation, int] = field(default_factory=dict)
    """By the annotations of bound pods. They count only until the record shows an allocation."""
    users: dict[str, int] = field(default_factory=dict)
    """Bound pods, by uid."""
    left: set[str] = field(default_factory=set)
    """Pods that have ended, or are taken out on trial."""
    charged: frozenset[Picks] = frozenset()
    leaving: Picks = ()
    """The picks that its object still shows while it is vacated."""

    @property
    def vacated(self) -> bool:
        """Whether all its consumers have left, so that the controller manager is about to take the allocation back.

        Its devices count as free from here on. Otherwise a preemptor would look for more victims meanwhile."""
        record = self.record
        return bool(
            record and record.allocation and record.temporary and record.reserved and record.reserved <= self.left
        )

    @property
    def allocations(self) -> list[DeviceAllocation]:
        """The one that counts comes first. Any others are plans that it has overtaken."""
        written = self.record.allocation if self.record and not self.vacated else None
        return [written, *self.promised] if written else [*self.noted, *self.promised]

    @property
    def consumers(self) -> int:
        return len(self.record.reserved - self.left if self.record else ()) + sum(self.promised.values())

    @property
    def void(self) -> bool:
        return not (self.record or self.promised or self.noted or self.users)
