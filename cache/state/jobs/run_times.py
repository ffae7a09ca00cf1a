"""How much of its stated run time work really takes."""

from cache.model.terms import Terms

_WEIGHT_OF_ONE = 0.01


class RunTimes:
    def __init__(self) -> None:
        self._mean, self._deviation = 0.5, 0.25
        """Moving figures over the work that this replica has seen finish."""

    @property
    def short(self) -> float:
        """The part that work takes when it ends early."""
        return max(0, self._mean - self._deviation)

    def note(self, terms: Terms, started: float, now: float) -> None:
        if terms.run_time and started <= now:
            surprise = min(1, (now - started) / terms.run_time) - self._mean
            self._mean += _WEIGHT_OF_ONE * surprise
            self._deviation += _WEIGHT_OF_ONE * (abs(surprise) - self._deviation)
