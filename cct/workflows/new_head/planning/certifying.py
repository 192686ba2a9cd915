"""Planning for bounds that must be certified on the test rows."""

import math

import numpy as np
from scipy.special import ndtri

from cct.core.labels import MISSING, Labels
from cct.data.dataset import Dataset
from cct.heads.adjustment import MARGIN
from cct.metrics.certificate import SAFE, check_can_be_certified, confidence_of, rows_needed
from cct.metrics.predictions import Predictions
from cct.spec.schema import Spec
from cct.targets import target_of

SHARES = {"train": 0.4, "representative": 0.1, "validation": 0.1, "test": 0.4}
"""A certificate rests on the test rows alone, and gains more from them than the model would."""

HOPELESS = 1.5
"""Nothing can be certified if a confidence limit's margin is this many times the bound."""

RESAMPLES = 100
"""This many resamples give a number's standard error closely enough to count the rows needed."""


def with_large_test(request: Spec) -> Spec:
    check_can_be_certified(request.constraints)
    is_needed = confidence_of(request.constraints) and not request.data.test
    return request.with_default_shares(SHARES) if is_needed else request


def _outside_test(dataset: Dataset) -> Labels:
    labels = Labels.joined([each.labels for n, each in dataset.splits.items() if n != "test"])
    return labels.take(labels.target != MISSING)


def aimed_errors(spec: Spec, dataset: Dataset) -> float:
    """Return how far inside its bounds a model should aim, in standard errors of its own rows.

    To be certified, it must leave room for the confidence limit, and for chance on both sets of
    rows.
    """
    if (confidence := confidence_of(spec.constraints)) is None:
        return MARGIN if spec.data.rules > 1 else SAFE
    on_test = math.sqrt(len(_outside_test(dataset)) / len(dataset.splits["test"].labels))
    return float(ndtri(confidence) * on_test + SAFE * math.hypot(1, on_test))


def lacking_rows(spec: Spec, dataset: Dataset) -> dict[str, bool]:
    """Warn of each bound that needs more test rows, mapping the message to whether it must fail.

    Shuffled labels stand in for a fair model's predictions.
    """
    if confidence_of(spec.constraints) is None:
        return {}
    labels, schema, sizes = _outside_test(dataset), dataset.schema, dataset.splits.values()
    shuffled = np.random.default_rng(0).permutation(target_of(schema).known(labels))
    needs = rows_needed(
        Predictions(shuffled, {}, labels, schema, RESAMPLES),
        spec.constraints,
        len(dataset.splits["test"].labels),
    )
    all_rows = sum(len(split.labels) for split in sizes)
    return {
        f"The rows are probably too few to certify. {each.sentence(all_rows)}": each.margin
        > HOPELESS * each.room
        for each in needs
        if each.least_room > each.room
    }
