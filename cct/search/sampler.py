"""An ask-and-tell wrapper of Optuna's samplers that never proposes a configuration twice."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import optuna
from optuna.trial import Trial, TrialState

from cct.core.parameters import Domain, values_of
from cct.metrics import metric_of, sign
from cct.records.recipe import Recipe
from cct.records.record import Record
from cct.search.candidates import Candidate
from cct.search.space import Choices, History, Space
from cct.search.study import POPULATION, distribution_of, optuna_sampler, suggest
from cct.search.winner import WinnerRule, pareto_front

REPEATS_BEFORE_WALKING = 10
"""After this many duplicate proposals in a row, the space is enumerated to find a new one."""
RANDOM_TRIES = 30
"""The number of random samples to try after enumerating the search space.

Enumeration alone gives only one value of each continuous range.
"""
REMEMBERED = 48
"""TPE slows down as its history grows, so it sees only this many best and latest trials."""
GENERATION_KEY = "NSGAIISampler:generation"


class Sampler:
    def __init__(
        self, space: Space, rule: WinnerRule, name: str, seed: int, records: Sequence[Record]
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._rule, self._name = space, rule, name
        # Shift the seed (7919 is arbitrary), or a resumed sweep would repeat its first proposals.
        seed = (seed + 7919 * len(records)) % 2**32
        is_guided = name == "tpe" and space.is_guided
        self._sampler = optuna_sampler(name, seed, is_guided=is_guided)
        self._history = History({record.job.recipe: record for record in records})
        self._guide = space.guide(self._history) if is_guided else iter(())
        self._waiting: dict[Recipe, list[Trial]] = {}
        self._walk, self._is_walking = space.walk(), False
        self._remembered = list(records)
        self.is_adaptive = name in ("tpe", "nsga2")
        self.exhausted = False
        self._new_study()

    def _new_study(self) -> None:
        """Start an Optuna study from the best and the latest trials."""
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
            distributions[name] = distribution_of(domain)
            return record.job.draws[name]

        self._space.draw(recall)
        values, constraints = self._optuna_values(record)
        self._study.add_trial(
            optuna.trial.create_trial(
                params=record.job.draws,
                distributions=distributions,
                values=values,
                constraints=constraints,
                system_attrs=system_attrs,
            )
        )

    def _optuna_values(self, record: Record) -> tuple[list[float], dict[str, float]]:
        """Return a trial's objectives and constraints for Optuna.

        A trial without scores gets the worst values, or TPE would keep sampling near it.
        """
        rule = self._rule
        if not record.metrics or record.collapsed:
            worst = [sign(name) * metric_of(name).worst for name in rule.objectives]
            return worst, dict.fromkeys(rule.constraints, 1.0)
        trial = Candidate((record,))
        return [trial.score(metric) for metric in rule.objectives], rule.excesses(trial)

    def ask(self) -> tuple[Recipe, Choices] | None:
        """Propose a new configuration, with the parameter values that were sampled for it.

        The result is None if the space is exhausted, or if a running trial must finish first.
        """
        if self._asks >= REMEMBERED and self._name != "nsga2":
            self._new_study()
        for attempt in range(REPEATS_BEFORE_WALKING + 1):
            if attempt == REPEATS_BEFORE_WALKING or self._is_walking:
                self._is_walking = not self.is_adaptive
                fixed = self._first_new(chain(self._walk, self._at_random()))
                if fixed is None:
                    break
            else:
                fixed = next(self._guide, {})
                if fixed is None:
                    return None
            if fixed:
                self._study.enqueue_trial(fixed)
            trial = self._study.ask()
            self._asks += 1
            recipe, draws = self._drawn(trial)
            if recipe is None:
                self._study.tell(trial, state=TrialState.FAIL)  # TPE ignores failed trials.
            elif recipe in self._history.finished:
                self._tell(trial, self._history.finished[recipe])
            elif recipe in self._history.running:
                self._waiting[recipe].append(trial)
            else:
                self._history.running.add(recipe)
                self._waiting[recipe] = [trial]
                return recipe, draws
        self.exhausted = True
        return None

    def _drawn(self, trial: Trial) -> tuple[Recipe | None, Choices]:
        draws, settled = {}, self._space.settled_choices(self._remembered)

        def choose(name: str, domain: Domain) -> Any:
            is_settled = name in settled and settled[name] in values_of(domain)
            draws[name] = settled[name] if is_settled else suggest(trial, name, domain)
            return draws[name]

        return self._space.draw(choose), draws

    def _at_random(self) -> Iterator[Choices]:
        """Yield random choices. TPE can get stuck in a branch of the space that is used up."""
        sampler = optuna.samplers.RandomSampler(len(self._history.started))
        study = optuna.create_study(sampler=sampler)
        for _ in range(RANDOM_TRIES):
            trial = study.ask()
            self._space.draw(partial(suggest, trial))
            yield trial.params

    def _first_new(self, options: Iterator[Choices]) -> Choices | None:
        new = (each for each in options if self._history.is_new(self._space.draw(each.get)))
        return next(new, None)

    def tell(self, record: Record) -> None:
        self._history.running.remove(record.job.recipe)
        self._history.finished[record.job.recipe] = record
        self._remembered.append(record)
        for trial in self._waiting.pop(record.job.recipe):
            if trial.study is self._study:
                self._tell(trial, record)
            elif self.is_adaptive:
                self._replay(record, {})

    def _tell(self, trial: Trial, record: Record) -> None:
        values, constraints = self._optuna_values(record)
        for name, excess in constraints.items():
            trial.set_constraint(name, excess)
        self._study.tell(trial, values)
