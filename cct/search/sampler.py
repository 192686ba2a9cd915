"""Optuna's samplers behind ask and tell, made never to hand out a configuration twice."""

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
from optuna.trial import Trial, TrialState

from cct.analysis.candidates import Candidate
from cct.analysis.winner import WinnerRule, pareto_front
from cct.config import HEAD_PARAMETERS, Config
from cct.metric_names import task_metric, worst_score
from cct.planning.space import Space
from cct.records.record import Record
from cct.search.openings import each_layer, each_method
from cct.search.thrift import Thrift
from cct.spec.space import Domain, Range

REPEATS_BEFORE_WALKING = 10
RANDOM_START, OPENED_START = 10, 5
REMEMBERED = 48
THRIFTY_REDRAWS = 3
TRIALS_FOR_A_NEW_HEAD = 3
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


def _optuna_sampler(name: str, seed: int, openings: int) -> optuna.samplers.BaseSampler:
    if name == "tpe":
        at_random = OPENED_START if openings else RANDOM_START
        return optuna.samplers.TPESampler(seed=seed, multivariate=False, n_startup_trials=at_random)
    if name == "nsga2":
        return optuna.samplers.NSGAIISampler(seed=seed, population_size=POPULATION)
    # A grid is drawn at random too, until draws repeat and the rest is walked. Optuna's own grid
    # samplers miss conditional parameters, or take longer with every trial.
    return optuna.samplers.RandomSampler(seed)


class Sampler:
    def __init__(
        self, space: Space, rule: WinnerRule, name: str, seed: int, records: Sequence[Record]
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = space
        self._rule = rule
        self._name = name
        self._openings = each_layer(space) if name == "tpe" else []
        self._methods_are_due = bool(self._openings)
        # With the seed unchanged, a resumed sweep would draw its first trials again.
        self._sampler = _optuna_sampler(
            name, (seed + 7919 * len(records)) % 2**32, len(self._openings)
        )
        self._finished = {record.job.config: record for record in records}
        self._waiting: dict[Config, list[Trial]] = {}
        self._walk, self._is_walking = space.walk(), False
        self._thrift, self._since_new_head = Thrift(space), 0
        for record in records:
            self._thrift.finish(record)
        self._remembered = list(records)
        self.is_adaptive = name in ("tpe", "nsga2")
        self.exhausted = False
        self._new_study()

    def _new_study(self) -> None:
        """TPE's time for a draw grows with what it knows, so it gets the best and the latest."""
        directions = [optuna.study.StudyDirection.MAXIMIZE] * len(self._rule.objectives)
        self._study = optuna.create_study(sampler=self._sampler, directions=directions)
        if not self.is_adaptive:
            self._remembered = []
        elif self._name == "tpe" and len(self._remembered) > 2 * REMEMBERED:
            self._remembered = [
                *self._best(self._remembered[:-REMEMBERED]),
                *self._remembered[-REMEMBERED:],
            ]
        self._asks = 0
        for position, record in enumerate(self._remembered):
            # NSGA-II breeds only from trials that are marked with their generation.
            marks = {GENERATION_KEY: position // POPULATION} if self._name == "nsga2" else {}
            self._replay(record, marks)

    def _best(self, records: list[Record]) -> list[Record]:
        rule = self._rule
        trials = [Candidate((r,)) for r in records if r.status == "ok" and not r.collapsed]
        trials.sort(key=lambda c: (not rule.is_feasible(c), -c.score(rule.objectives[0])))
        front = pareto_front(list(filter(rule.is_feasible, trials)), rule.objectives)
        spread = front[:: 1 + 2 * len(front) // REMEMBERED]
        return [each.runs[0] for each in dict.fromkeys([*spread, *trials])][:REMEMBERED]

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
        if self._asks >= REMEMBERED and self._name != "nsga2":
            self._new_study()
        is_opening = self._enqueue_opening() or self._enqueue_new_head()
        for attempt in range(REPEATS_BEFORE_WALKING + 1):
            if attempt == REPEATS_BEFORE_WALKING or self._is_walking:
                self._is_walking = not self.is_adaptive
                if not self._enqueue_unseen(self._walk):
                    break
            trial = self._study.ask()
            self._asks += 1
            config = self._space.draw(partial(_suggest, trial))
            may_redraw = self._name == "tpe" and attempt < THRIFTY_REDRAWS and not is_opening
            if config in self._finished:
                self._tell(trial, self._finished[config])
            elif config in self._waiting:
                self._waiting[config].append(trial)
            elif may_redraw and self._thrift.would_rather_not(config):
                self._study.tell(trial, state=TrialState.FAIL)  # TPE learns nothing from these.
            else:
                self._waiting[config] = [trial]
                self._thrift.start(config)
                return config, trial.params
        self.exhausted = True
        return None

    def _enqueue_opening(self) -> bool:
        if self._enqueue_unseen(iter(self._openings)):
            return True
        self._openings = []
        # One worker may go on while the last layer is still being tried.
        if not self._methods_are_due or len(self._finished) + 1 < len(self._space.options):
            return False
        metric = task_metric(self._rule.objectives)
        best = max(self._finished.values(), key=lambda r: r.metrics.get(metric, 0), default=None)
        layer = best.job.config.layer if best else next(iter(self._space.options))
        self._openings, self._methods_are_due = list(each_method(self._space, str(layer))), False
        return self._enqueue_opening()

    def _enqueue_new_head(self) -> bool:
        """Now and then one of the best edits gets another head, which needs no fit."""
        self._since_new_head += 1
        is_due = self._since_new_head >= TRIALS_FOR_A_NEW_HEAD and self._thrift.is_overspent
        if self._name != "tpe" or not is_due or not (best := self._best(self._remembered)):
            return False
        self._since_new_head, draws = 0, best[0].job.draws
        self._study.enqueue_trial({n: v for n, v in draws.items() if n not in HEAD_PARAMETERS})
        return True

    def _enqueue_unseen(self, choices: Iterator[dict[str, Any]]) -> bool:
        for draws in choices:
            config = self._space.draw(draws.get)
            if config not in self._finished and config not in self._waiting:
                self._study.enqueue_trial(draws)
                return True
        return False

    def tell(self, record: Record) -> None:
        self._finished[record.job.config] = record
        self._remembered.append(record)
        self._thrift.finish(record)
        for trial in self._waiting.pop(record.job.config):
            if trial.study is self._study:
                self._tell(trial, record)
            elif self.is_adaptive:
                self._replay(record, {})

    def _tell(self, trial: Trial, record: Record) -> None:
        values, constraints = self._judged(record)
        for name, excess in constraints.items():
            trial.set_constraint(name, excess)
        self._study.tell(trial, values)
