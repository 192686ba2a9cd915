"""The settings by which a sweep picks its trials and its winner."""

from dataclasses import dataclass

from cct.search.race import Race
from cct.search.space import Space
from cct.search.winner import WinnerRule
from cct.spec.schema import SearchSpec


@dataclass(frozen=True, kw_only=True)
class Policy:
    rule: WinnerRule
    baseline_rule: WinnerRule
    """The rule that picks each baseline's best trial."""
    effort: SearchSpec
    """The sampler and its seed, and the numbers of trials, finalists and reruns."""
    spaces: dict[str | None, Space]
    """The search spaces: each tuned baseline's under its name, and the main one under None."""
    front_metrics: tuple[str, ...] = ()
    """The metrics of the Pareto front in `summary.json`."""
    race: Race | None = None
    """The rule that stops tuning when results no longer improve, or None for a fixed budget."""
    tunes_on_sample: bool = False
    """Whether tuning uses a sample of a large data set. Reruns always use all of it."""

    def rule_for(self, baseline: str | None) -> WinnerRule:
        return self.baseline_rule if baseline else self.rule
