"""The forecast, made when somebody asks and then kept for a while."""

from collections.abc import Callable

from cache.model.gang import JobKey
from cache.view.view import View
from controlplane.planning.forecast import Estimate, forecast
from controlplane.planning.policy import Policy
from controlplane.pulse import now
from controlplane.scheduling.engine import Engine

_ATTEMPTS = 400
_KEPT_FOR = 50  # times what it took to make, so that questions take little from scheduling


class Forecaster:
    def __init__(self, view: View, engine: Engine, policy: Policy, wake: Callable[[], None]) -> None:
        self._view, self._engine, self._policy, self._wake = view, engine, policy, wake
        self._estimates: dict[JobKey, Estimate] = {}
        self._kept_until = 0.0

    def estimate(self, key: JobKey) -> Estimate | None:
        if (began := now()) >= self._kept_until:
            self._engine.absorb(began)
            self._wake()
            self._estimates = forecast(self._view, self._engine.backlog.waiting(), self._policy, _ATTEMPTS)
            self._kept_until = now() + _KEPT_FOR * (now() - began)
        return self._estimates.get(key)
