"""Finds out whether Kueue or Volcano is still running, so that two controllers never manage one object."""

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

from cache.model.queue import QueueSetup
from cache.model.workload import Subject
from controlplane.controllers.context import Context, Rivals
from controlplane.runtime.pulse import now, wall
from watchers.api.kinds import LEASES, PODS
from watchers.api.protocol import Api, Object
from watchers.informers.store import NameSink
from watchers.readers.fields import Fields

log = logging.getLogger(__name__)

_USUAL_DURATION = 15
_GRACE = 5
"""Seconds past a Lease's end in which a standby takes over. They also allow for clock skew."""


class _Rival(NamedTuple):
    field: str
    """The field of `Rivals` to set."""
    title: str
    lease: str
    pod_labels: str
    """Selects its pods, since Volcano is installed without leader election by default."""
    pauses: Subject | None

    @property
    def lease_query(self) -> dict[str, str]:
        return {"fieldSelector": f"metadata.name={self.lease}"}

    @property
    def pod_query(self) -> dict[str, str]:
        return {"fieldSelector": "status.phase=Running", "labelSelector": self.pod_labels}


_RIVALS = (
    _Rival(
        "kueue",
        "Kueue",
        "c1f6bfd2.kueue.x-k8s.io",
        "app.kubernetes.io/name=kueue,control-plane=controller-manager",
        Subject.WORKLOAD,
    ),
    _Rival("volcano_scheduler", "Volcano's scheduler", "volcano", "app=volcano-scheduler", Subject.GROUP),
    _Rival(
        "volcano_controller", "Volcano's controller manager", "vc-controller-manager", "app=volcano-controller", None
    ),
)


class Signs(NameSink):
    """A sink of objects that show another controller to be alive, and until when. A running pod has no end."""

    noun = "pod"
    homes: tuple[str, ...] = ("kueue", "volcano")
    """A namespace with one of these in its name is trusted."""

    def __init__(self, own_namespace: str, changed: Callable[[], None]) -> None:
        super().__init__(self._store, self._report)
        self.until: dict[str, float] = {}
        self._own_namespace, self._changed = own_namespace, changed
        self._unheeded: set[str] = set()
        self._unreported = True

    def _store(self, namespace: str, name: str, obj: Object | None) -> None:
        key = f"{namespace}/{name}"
        if obj is None:
            self._unreported |= self.until.pop(key, None) is not None
            self._unheeded.discard(key)
        # Any tenant can give a pod these labels, and must not be able to halt everyone's admissions with it.
        elif namespace in ("kube-system", self._own_namespace) or any(each in namespace for each in self.homes):
            self.until[key], self._unreported = self._end(key, obj), True
        elif key not in self._unheeded:
            self._unheeded.add(key)
            message = "ignoring what looks like another controller, because of its namespace"
            log.warning(message, extra={"object": f"{self.noun} {key}"})

    @property
    def alive(self) -> list[str]:
        """The objects that show a controller to be alive now."""
        return [f"{self.noun} {key}" for key, end in self.until.items() if end > now()]

    def _report(self) -> None:
        if self._unreported:  # The watch of pods is shared, and most of its events are about others.
            self._unreported = False
            self._changed()

    def _end(self, key: str, obj: Object) -> float:
        return math.inf


class Leases(Signs):
    noun = "Lease"

    def __init__(self, own_namespace: str, changed: Callable[[], None]) -> None:
        super().__init__(own_namespace, changed)
        self._renewed: dict[str, int] = {}

    def remove(self, key: str) -> None:
        super().remove(key)
        self._renewed.pop(key, None)

    def _end(self, key: str, obj: Object) -> float:
        spec = Fields(obj).child("spec")
        renewed, before = spec.seconds("renewTime"), self._renewed.get(key)
        self._renewed[key] = renewed
        if not spec.text("holderIdentity"):
            return -math.inf
        if renewed == before:
            return self.until[key]
        # A renewal that was seen to happen is fresh, whatever the holder's clock says.
        age = 0 if before and renewed > before else max(0, wall() - renewed)
        return now() - age + spec.integer("leaseDurationSeconds", _USUAL_DURATION) + _GRACE


class RivalWatcher:
    """Sets `Context.rivals` as each list arrives, and so before the first admission."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._signs: dict[_Rival, tuple[Signs, Signs]] = {}
        self._informers = {}
        self._running: set[_Rival] = set()
        self._setup: QueueSetup | None = None
        self._restricted_for = ""
        context.on_reshard.insert(0, self._apply)  # The others read what it sets.
        for rival in _RIVALS:
            leases, pods = (sink(context.settings.namespace, self.review) for sink in (Leases, Signs))
            self._signs[rival] = leases, pods
            self._informers[rival] = context.follow(LEASES, leases, optional=False, query=rival.lease_query)
            context.follow(PODS, pods, optional=False, query=rival.pod_query, metadata_only=True)

    def review(self) -> None:
        """Check which rivals are alive. Call it periodically, since a Lease lapses without an event."""
        for rival, signs in self._signs.items():
            live = signs[0].alive + signs[1].alive
            # While its renewals cannot be seen, a Lease only seems to lapse.
            if bool(live) != (rival in self._running) and (live or not self._informers[rival].problem):
                self._announce(rival, live)

    def restrict(self, setup: QueueSetup | None) -> QueueSetup | None:
        """Close every route into a queue while another instance has the queues. None stands for no change."""
        holder = self._context.rivals.instance
        if setup is None and holder == self._restricted_for:
            return None
        self._setup, self._restricted_for = setup or self._setup, holder
        if not (holder and self._setup):
            return self._setup
        problem = f"the queues belong to another instance of Rouse, {holder}"
        routes = {ref: route._replace(problem=problem) for ref, route in self._setup.routes.items()}
        return self._setup._replace(routes=routes)

    def _apply(self) -> None:
        context = self._context
        for rival in _RIVALS:
            present = rival in self._running or bool(context.rivals.instance)
            setattr(context.rivals, rival.field, present)
            if rival.pauses and not context.settings.dry_run:  # A dry run is there to say what it would admit.
                context.state.workloads.pause(rival.pauses, present)

    def _announce(self, rival: _Rival, live: list[str]) -> None:
        context = self._context
        self._running ^= {rival}
        if live:
            message = "another controller is running, so Rouse leaves its objects alone"
            log.warning(message, extra={"controller": rival.title, "object": live[0]})
        else:
            log.warning("another controller has stopped, so Rouse takes over", extra={"controller": rival.title})
        for callback in context.on_reshard:
            callback()
        context.wake()


async def look_once(api: Api, own_namespace: str) -> Rivals:
    """List the rivals once, for a command that keeps no watches."""
    found = Rivals()
    for rival in _RIVALS:
        for sink, kind, query in ((Leases, LEASES, rival.lease_query), (Signs, PODS, rival.pod_query)):
            signs = sink(own_namespace, lambda: None)
            for obj in (await api.call("GET", kind.path(), query=query))["items"]:
                signs.put(obj)
            if signs.alive:
                setattr(found, rival.field, True)
    return found
