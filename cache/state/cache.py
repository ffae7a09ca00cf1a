"""The cluster state with the methods that take objects in. Watchers, controllers, the scheduler and what-if get it."""

from typing import Any

from cache.model.cluster import PriorityClass
from cache.state.cluster import ClusterState
from cache.state.ingestion import Ingestion


class ClusterCache(ClusterState):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._ingestion = ingestion = Ingestion(self)
        self.put_pod, self.remove_pod = ingestion.put_pod, ingestion.remove_pod
        self.put_workload, self.remove_workload = ingestion.put_workload, ingestion.remove_workload
        self.put_claim, self.put_device_class = ingestion.put_claim, ingestion.put_device_class
        self.put_group, self.put_budget = ingestion.put_group, ingestion.put_budget
        self.put_namespace, self.put_job_terms = ingestion.put_namespace, ingestion.put_job_terms

    def advance(self, now: float) -> None:
        """Catch up with the clock and the queue objects. Call it before any planning."""
        self.now = now
        if self.resource_policies.stale:
            self._ingestion.readopt()
        if rerouted := self.queues.refresh():
            self._ingestion.reroute(rerouted)
        while self.queues.policies_changed:
            self.unsettled |= dict.fromkeys(self.queues.members.get(self.queues.policies_changed.pop(), ()))
        self.queues.meter.advance(now)
        if self.devices.extended or self.devices.backed:
            self.devices.follow_nodes()
        had_bookings = bool(self.bookings.open)
        if self.bookings.refresh(now):
            self.repairs.review_nodes()
            if not had_bookings:  # From now on, stated run times tell jobs apart.
                self.review_jobs()
        if changed := self.health.take_changed(now):
            self._ingestion.follow_nodes(changed)
        self._ingestion.drain()
        self.repairs.review(now)
        self.workloads.expire(now)
        self._ingestion.drain()

    def put_priority_class(self, name: str, priority_class: PriorityClass | None) -> None:
        if self.priority_classes.pop(name, None) != priority_class:
            for workload in self.workloads.by_uid.values():
                self.journal.job(workload.uid)
        if priority_class:
            self.priority_classes[name] = priority_class
        self.gangs.put_priority(name, priority_class and priority_class.value)
