"""Building Optuna's samplers and distributions from the spec's settings."""

from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import Trial

from cct.core.parameters import Domain, Range

RANDOM_START = 10
"""The number of random trials before TPE takes over. This is Optuna's default."""
GUIDED_START = 5
"""Predefined first trials cover the space better than random ones, so TPE takes over sooner."""
POPULATION = 16
"""NSGA-II's default of 50 would leave a sweep of 40 trials without a second generation."""


def distribution_of(domain: Domain) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution(domain)
    if domain.whole:
        return IntDistribution(int(domain.low), int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)


def suggest(trial: Trial, name: str, domain: Domain) -> Any:
    if not isinstance(domain, Range):
        return trial.suggest_categorical(name, domain)
    if domain.whole:
        return trial.suggest_int(name, int(domain.low), int(domain.high), log=domain.log)
    return trial.suggest_float(name, domain.low, domain.high, log=domain.log)


def optuna_sampler(name: str, seed: int, *, is_guided: bool) -> optuna.samplers.BaseSampler:
    if name == "tpe":
        at_random = GUIDED_START if is_guided else RANDOM_START
        return optuna.samplers.TPESampler(seed=seed, multivariate=False, n_startup_trials=at_random)
    if name == "nsga2":
        return optuna.samplers.NSGAIISampler(seed=seed, population_size=POPULATION)
    # Grid search samples at random until proposals repeat, then enumerates the rest. Optuna's grid
    # samplers miss conditional parameters, or take longer with every trial.
    return optuna.samplers.RandomSampler(seed)
