"""One Workload as a check's controller sees it. All edits of its status go out in one write."""

from collections.abc import Callable

from cache.model.workload import Workload
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.steps import Event
from controlplane.kube.writers.timestamps import stamp
from watchers.api.protocol import Object
from watchers.readers.fields import Fields
from watchers.workloads import conditions as types
from watchers.workloads.members import QueuedObject
from watchers.workloads.mirror import pack

PENDING, READY, RETRY, REJECTED = "Pending", "Ready", "Retry", "Rejected"

_LONGEST_MESSAGE = 2000


class CheckedWorkload:
    def __init__(
        self, record: Record, workload: Workload, members: dict[str, QueuedObject], wake_at: Callable[[float], None]
    ) -> None:
        """`members` are the job or the pods that name the Workload."""
        self.record, self.workload, self.wake_at = record, workload, wake_at
        self.owners = sorted((members[uid] for uid in record.owners.keys() & members), key=lambda each: each.arrival)
        self.notices: list[Event] = []
        self._as_read = pack(record.obj)

    @property
    def edited(self) -> bool:
        return pack(self.record.obj) != self._as_read

    @property
    def live(self) -> bool:
        """Whether the Workload has quota, and is not about to lose it."""
        record = self.record
        failed = any(check.text("state") in (RETRY, REJECTED) for check in record.checks)
        return record.reserved and not (record.evicted or record.finished or record.leaving or failed)

    @property
    def reservation(self) -> str:
        """An id that differs each time that any Workload is given quota."""
        record = self.record
        evictions = sum(each.integer("count") for each in record.status.child("schedulingStats").children("evictions"))
        return f"{record.uid}/{evictions}/{record.conditions[types.QUOTA_RESERVED].since}"

    def check(self, name: str) -> Fields:
        return next((each for each in self.record.checks if each.text("name") == name), Fields({}))

    def say(self, name: str, state: str, message: str, **fields: object) -> None:
        """Set the state of a check, if the Workload has it. Empty fields are left out."""
        listed: list[Object] = self.record.raw_status.get("admissionChecks", [])
        for index, old in enumerate(listed):
            if old.get("name") == name:
                since = old.get("lastTransitionTime") if old.get("state") == state else None
                new = {"name": name, "state": state, "message": message[:_LONGEST_MESSAGE]}
                new |= {"lastTransitionTime": since or stamp(self.record.now)}
                new |= {key: old[key] for key in old.keys() & {"retryCount"}}
                if (wanted := new | {key: value for key, value in fields.items() if value}) != old:
                    listed[index] = wanted

    def tell(self, reason: str, note: str, *, warns: bool = False) -> None:
        """Add an event, which is posted if the Workload is written."""
        self.notices.append(self.record.notice(reason, note, warns=warns))

    def has_passed(self, moment: float) -> bool:
        """Return whether `moment` has come. If not, reconcile again then."""
        if self.record.now < moment:
            self.wake_at(moment)
        return self.record.now >= moment
