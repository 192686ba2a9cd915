"""Whether fairness bounds hold on new rows, tested on rows not used to choose the model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from scipy.special import ndtri

from cct.core.errors import InputError, listing
from cct.metrics import METRICS, concepts_behind, family, sign
from cct.metrics.fairness import GapMetric
from cct.metrics.predictions import Predictions
from cct.spec.schema import Bound

USUAL_CONFIDENCE = 0.95
"""A bound that names no confidence is reported at this one, and need not pass."""

SAFE = 1.28
"""A metric that meets its limit by this many standard errors meets it on new data 9 times in 10."""

Certificate = dict[str, Any]


def fairness_bounds(constraints: Mapping[str, Bound]) -> Iterator[tuple[str, GapMetric, float]]:
    """Yield each bounded gap or ratio, with its metric and the figure that it must not pass."""
    for name, bound in constraints.items():
        metric = METRICS.get(family(name))
        if isinstance(metric, GapMetric) and (wanted := metric.wanted(bound)) is not None:
            yield name, metric, wanted


def check_can_be_certified(constraints: Mapping[str, Bound]) -> None:
    names = [name for name, _, _ in fairness_bounds(constraints)]
    for name, bound in constraints.items():
        if bound.confidence and name not in names:
            raise InputError(
                f"constraints.{name}.confidence: only a `max` on dp_gap, tpr_gap or tnr_gap and a "
                "`min` on dp_ratio can be certified. Remove it."
            )


def confidence_of(constraints: Mapping[str, Bound]) -> float | None:
    """Return the highest confidence that a bound asks for. All are tested at it."""
    return max(filter(None, (bound.confidence for bound in constraints.values())), default=None)


def _unfairest(observed: Predictions, name: str, metric: GapMetric, tail: float) -> float:
    limits = [metric.limit(observed, each, tail) for each in concepts_behind(name, observed.schema)]
    return min(limits) if metric.higher_is_better else max(limits)


def certificate(
    observed: Predictions, constraints: Mapping[str, Bound], attempt: int = 1
) -> Certificate | None:
    """Test the fairness bounds, or return None if there are none.

    The certificate holds only if every bound does, so the bounds need no correction. The k-th
    `attempt` on the same rows gets 1/k of the chance of an error.
    """
    confidence = confidence_of(constraints) or USUAL_CONFIDENCE
    limits: dict[str, dict[str, float]] = {"upper": {}, "lower": {}}
    unproven = []
    for name, metric, wanted in fairness_bounds(constraints):
        limit = _unfairest(observed, name, metric, (1 - confidence) / attempt)
        limits["lower" if metric.higher_is_better else "upper"][name] = limit
        if not sign(name) * (limit - wanted) >= 0:
            unproven.append(name)
    if not any(limits.values()):
        return None
    found = {"confidence": confidence, "rows": len(observed.labels), **limits}
    return found | {"holds": not unproven, "unproven": unproven}


@dataclass(frozen=True)
class RowsNeeded:
    """The tightest bound that a test set could certify for a model with no true gap."""

    name: str
    wanted: float
    rows: int
    margin: float
    """How far the confidence limit lies from the measured figure, on these rows."""
    confidence: float

    @property
    def _fair(self) -> float:
        return max(0, sign(self.name))

    @property
    def room(self) -> float:
        return abs(self.wanted - self._fair)

    @property
    def least_room(self) -> float:
        """The smallest allowed unfairness that would be certified on about 80% of test sets."""
        return float(self.margin * (1 + SAFE / ndtri(self.confidence)))

    def sentence(self, all_rows: int) -> str:
        supported = max(0, self._fair - sign(self.name) * self.least_room)
        text = (
            f"At {100 * self.confidence:g}% confidence, {self.rows:,} test rows support a bound "
            f"of about {supported:.2g} on {self.name}."
        )
        if not self.room:
            return f"{text} No number of rows can certify exactly {self.wanted:g}."
        growth = (self.least_room / self.room) ** 2
        tested, whole = (int(float(f"{growth * n:.2g}")) for n in (self.rows, all_rows))
        return (
            f"{text} A bound of {self.wanted:g} takes about {tested:,} test rows, or {whole:,} "
            "rows in all."
        )


def rows_needed(
    observed: Predictions, constraints: Mapping[str, Bound], rows: int
) -> list[RowsNeeded]:
    """Say what `rows` rows like the observed ones can show of each bound with a confidence."""
    confidence, found = confidence_of(constraints) or USUAL_CONFIDENCE, []
    for name, metric, wanted in fairness_bounds(constraints):
        if constraints[name].confidence:
            margins = (
                abs(metric.limit(observed, each, 1 - confidence) - metric.score(observed, each)[0])
                for each in concepts_behind(name, observed.schema)
            )
            margin = max(1.0 if math.isnan(each) else each for each in margins)
            margin *= math.sqrt(len(observed.labels) / rows)
            found.append(RowsNeeded(name, wanted, rows, margin, confidence))
    return found


def limits_in_words(found: Certificate) -> str:
    return listing(
        f"{name} is {words} {limit:.3g}"
        for side, words in (("upper", "at most"), ("lower", "at least"))
        for name, limit in found[side].items()
    )


def certificate_sentence(found: Certificate) -> str:
    verdict = "Certified" if found["holds"] else "Not certified"
    return (
        f"{verdict}: {found['rows']:,} held-out rows show with {100 * found['confidence']:g}% "
        f"confidence that {limits_in_words(found)}."
    )
