"""Keeping an adaptive search from spending most of its time on new fits."""

from cct.config import Config
from cct.planning.space import Space
from cct.records.record import Record

COSTLY = 4.0
"""How many trials that fit nothing a fit must take, to be worth avoiding."""
SHARE_FOR_FITS = 0.5


class Thrift:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._started: set[object] = {None}
        self._timed: set[object] = {None}
        self._fit_seconds: dict[str | None, float] = {}
        """The last fit's, by method."""
        self._on_fits = self._on_others = 0.0
        self._others = 0

    def start(self, config: Config) -> None:
        self._started.add(self._space.fit_of(config))

    def finish(self, record: Record) -> None:
        config = record.job.config
        self.start(config)
        if (fit := self._space.fit_of(config)) in self._timed:
            self._on_others += record.seconds
            self._others += 1
        else:
            self._timed.add(fit)
            self._fit_seconds[config.method] = record.seconds
            self._on_fits += record.seconds

    @property
    def is_overspent(self) -> bool:
        return self._on_fits > SHARE_FOR_FITS * (self._on_fits + self._on_others)

    def would_rather_not(self, config: Config) -> bool:
        if self._space.fit_of(config) in self._started or not self._fit_seconds:
            return False
        usual = self._on_others / self._others if self._others else min(self._fit_seconds.values())
        return self._fit_seconds.get(config.method, 0) > COSTLY * usual and self.is_overspent
