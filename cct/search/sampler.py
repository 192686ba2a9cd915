"""Optuna's samplers behind ask and tell, made never to hand out a configuration twice."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import Trial

from cct.analysis.candidates import Candidate
from cct.analysis.winner import WinnerRule
from cct.config import Config
from cct.metric_names import task_metric, worst_score
from cct.planning.space import Space
from cct.records.record import Record
from cct.search.openings import each_layer, each_method
from cct.spec.space import Domain, Range

REPEATS_BEFORE_WALKING = 10
POPULATION = 16
GENERATION_KEY = "NSGAIISampler:generation"


def _distribution(domain: Domain) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution(domain)
    if domain.whole:
        return IntDistribution(int(domain.low), int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)


def _suggest(trial: Trial, name: str, domain: Domain) -> Any:
    if not isinstance(domain, Range):
        return trial.suggest_categorical(name, domain)
    if domain.whole:
        return trial.suggest_int(name, int(domain.low), int(domain.high), log=domain.log)
    return trial.suggest_float(name, domain.low, domain.high, log=domain.log)


def _optuna_sampler(name: str, seed: int) -> optuna.samplers.BaseSampler:
    if name == "tpe":
        return optuna.samplers.TPESampler(seed=seed, multivariate=False)
    if name == "nsga2":
        return optuna.samplers.NSGAIISampler(seed=seed, population_size=POPULATION)
    if name == "random":
        return optuna.samplers.RandomSampler(seed)
    # Unlike GridSampler, this one is exact with conditional parameters and trials in flight.
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        return optuna.samplers.BruteForceSampler(seed)


class Sampler:
    def __init__(
        self, space: Space, rule: WinnerRule, name: str, seed: int, records: Sequence[Record]
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = space
        self._rule = rule
        # With the seed unchanged, a resumed sweep would draw its first trials again.
        sampler = _optuna_sampler(name, (seed + 7919 * len(records)) % 2**32)
        self._study = optuna.create_study(
            sampler=sampler, directions=["maximize"] * len(rule.objectives)
        )
        self._finished = {record.job.config: record for record in records}
        self._waiting: dict[Config, list[Trial]] = {}
        self._walk = space.walk()
        self._openings = each_layer(space) if name == "tpe" else []
        self._methods_are_due = name == "tpe"
        self.exhausted = False
        for position, record in enumerate(records):
            # NSGA-II breeds only from trials that are marked with their generation.
            self._replay(
                record, {GENERATION_KEY: position // POPULATION} if name == "nsga2" else {}
            )

    def _replay(self, record: Record, system_attrs: dict[str, Any]) -> None:
        distributions = {}

        def recall(name: str, domain: Domain) -> Any:
            distributions[name] = _distribution(domain)
            return record.job.draws[name]

        self._space.draw(recall)
        values, constraints = self._judged(record)
        self._study.add_trial(
            optuna.trial.create_trial(
                params=record.job.draws,
                distributions=distributions,
                values=values,
                constraints=constraints,
                system_attrs=system_attrs,
            )
        )

    def _judged(self, record: Record) -> tuple[list[float], dict[str, float]]:
        """No usable model counts as the worst: TPE keeps choosing what it hears nothing of."""
        rule = self._rule
        if record.status != "ok" or record.collapsed:
            return [worst_score(metric) for metric in rule.objectives], dict.fromkeys(
                rule.constraints, 1.0
            )
        trial = Candidate((record,))
        return [trial.score(metric) for metric in rule.objectives], rule.excesses(trial)

    def ask(self) -> tuple[Config, dict[str, Any]] | None:
        """A new configuration and the choices behind it; None when the space has no more."""
        self._enqueue_opening()
        for attempt in range(REPEATS_BEFORE_WALKING + 1):
            if attempt == REPEATS_BEFORE_WALKING and not self._enqueue_unseen(self._walk):
                break
            trial = self._study.ask()
            config = self._space.draw(partial(_suggest, trial))
            if config in self._finished:
                self._tell(trial, self._finished[config])
            elif config in self._waiting:
                self._waiting[config].append(trial)
            else:
                self._waiting[config] = [trial]
                return config, trial.params
        self.exhausted = True
        return None

    def _enqueue_opening(self) -> None:
        opened = self._enqueue_unseen(iter(self._openings))
        scored = (
            [r for r in self._finished.values() if r.status == "ok"]
            if self._methods_are_due
            else []
        )
        # One worker may go on while the last layer is still being tried.
        if not opened and self._methods_are_due and len(scored) + 1 >= len(self._space.options):
            metric = task_metric(self._rule.objectives)
            best = max(scored, key=lambda record: record.metrics.get(metric, 0), default=None)
            layer = best.job.config.layer if best else next(iter(self._space.options))
            self._openings = list(each_method(self._space, str(layer)))
            self._methods_are_due = False
            self._enqueue_opening()

    def _enqueue_unseen(self, choices: Iterator[dict[str, Any]]) -> bool:
        for draws in choices:
            config = self._space.draw(draws.get)
            if config not in self._finished and config not in self._waiting:
                self._study.enqueue_trial(draws)
                return True
        return False

    def tell(self, record: Record) -> None:
        self._finished[record.job.config] = record
        for trial in self._waiting.pop(record.job.config):
            self._tell(trial, record)

    def _tell(self, trial: Trial, record: Record) -> None:
        values, constraints = self._judged(record)
        for name, excess in constraints.items():
            trial.set_constraint(name, excess)
        try:
            self._study.tell(trial, values)
        except RuntimeError as error:
            # At the end of a grid the sampler calls `study.stop()`, which only `optimize` allows.
            if "Study.stop" not in str(error):
                raise
