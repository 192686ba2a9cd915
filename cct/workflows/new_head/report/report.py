"""What the terminal and the HTML report show of a sweep with a new head."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

from cct.core.errors import listing
from cct.metrics import family, metric_of
from cct.metrics.certificate import certificate_sentence
from cct.metrics.fairness import GapMetric
from cct.records.baseline_kind import BaselineKind
from cct.records.folder import DISCOVERED
from cct.report.sweep_report import PageSection, SweepReport
from cct.workflows.new_head.report import figures, findings, outcome
from cct.workflows.new_head.report.discovered_files import read_discoveries
from cct.workflows.new_head.report.effects import Effects, effects
from cct.workflows.new_head.report.groups import Groups
from cct.workflows.new_head.report.shortcut import shortcut_heading, shortcut_outcome
from cct.workflows.new_head.target_kinds import TARGET_KINDS, TargetKind
from cct.workflows.new_head.trial.baselines import BASELINES

MOST_COMPARED = 6
"""The HTML report shows tables for at most this many metrics. The rest are folded away."""
MOST_LEAKAGES = 3
"""The terminal's table has room for the leakage of this many concepts."""


class NewHeadReport(SweepReport):
    templates = "cct.workflows.new_head"
    glossary: ClassVar[Mapping[str, str]] = {
        "Concept": "A labelled property of a row, other than the target, that a model may lean on.",
        "Source model": "The pretrained model that is reused. Without one, the input is edited.",
        "Suppress, edit": "To change the source model's inner numbers so that they carry less of "
        "a concept. The edit needs no labels when the model is used.",
        "Layer": "The depth in the source model at which the edit is made. Later layers are "
        "dropped.",
        "Head": "The small model that predicts the target from that layer: linear, a network or "
        "trees.",
        "Group": "The rows that share one class of the target and one value of a concept.",
        "Probe": "A fresh model that tries to read a concept. If probes fail, a stronger one may "
        "not.",
        "Prototype": "The fixed value that replaces a suppressed concept.",
        "z_b": "How many dimensions are set aside for each concept. More can remove more of the "
        "concept, and more of everything else.",
    }
    probes: ClassVar[Mapping[str, str]] = {
        "linear": "Linear",
        "mlp": "Network",
        "trees": "Trees",
        "neighbours": "Neighbours",
    }
    describe_edit = staticmethod(outcome.describe_edit)
    edits_predictions = staticmethod(outcome.edits_predictions)
    model_input = staticmethod(outcome.model_input)
    headline_of = staticmethod(outcome.headline)
    certificate_sentence = staticmethod(certificate_sentence)
    charts = staticmethod(figures.charts)
    captions = staticmethod(figures.captions)

    @classmethod
    def baseline_kinds(cls) -> Mapping[str, BaselineKind]:
        return {
            name: BaselineKind(each.title, each.meaning, each.drawback, name == "no_edit")
            for name, each in BASELINES.items()
        }

    def other_cure(self) -> str:
        """Return advice to weight groups equally if the winner does so, or else an empty string."""
        is_weighted = self.winner and self.winner["params"].get("weighting") == "groups"
        return "Weight every group equally" if is_weighted else ""

    def heading(self) -> str:
        assert self.winner is not None
        edit, cure = self.describe_edit(self.suppressed, self.winner["params"]), self.other_cure()
        advice = f"{cure}, and suppress {edit}" if cure else f"Suppress {edit}"
        return self.shortcut_heading() or advice

    def shortcut_heading(self) -> str | None:
        summary = self.summary or {}
        return summary.get("shortcut") and shortcut_heading(
            summary["shortcut"], summary["concepts"]
        )

    def shortcut_outcome(self) -> list[str]:
        return (
            shortcut_outcome(self.summary) if self.summary and self.summary.get("shortcut") else []
        )

    def sentences(self) -> list[str]:
        return [*self.shortcut_outcome(), *self.model_sentences()]

    def model_sentences(self) -> list[str]:
        return outcome.sentences(self.summary) if self.summary else []

    def subject(self) -> list[str]:
        target = self.spec["data"]["target"]
        phrases = [f"predicting “{target}”"] if target else []
        if self.must_go:
            phrases.append(f"{listing((f'“{name}”' for name in self.must_go), 5)} must go")
        return phrases

    def other_rows(self) -> dict[str, dict[str, Any]]:
        if not self.summary or not self.summary.get("constant"):
            return {}
        return {outcome.constant_name(self.summary): self.summary["constant"]}

    def brief_metrics(self) -> list[str]:
        edits_features = self.winner and not self.edits_predictions(self.winner["params"])
        leakages = [f"leakage/{name}" for name in self.suppressed] if edits_features else []
        asked = [self.kind.target.headline, *self.objectives, *self.constraints]
        if leakages:
            asked = [name for name in asked if name != "leakage"]
        return self.on_test([*asked, *leakages[:MOST_LEAKAGES], "sensitivity", "flip_rate"])

    def compared_metrics(self) -> list[str]:
        metrics = self.headline_metrics()
        kinds, concept = {family(metric) for metric in metrics}, self.concepts[0]
        extras = [
            name for name in ("worst_group_accuracy", "worst_group_rmse") if name not in kinds
        ]
        if "leakage" not in kinds:
            extras.append(f"leakage/{concept}")
        if not any(isinstance(metric_of(kind), GapMetric) for kind in kinds):
            extras.append(f"dp_gap/{concept}")
        return metrics + self.on_test(extras)[: max(0, MOST_COMPARED - len(metrics))]

    def sections(self) -> list[PageSection]:
        has_model = self.winner or self.untouched
        return [
            PageSection(
                "discovered",
                "Concepts that nobody labelled",
                self.discovered,
                leads=bool(self.shortcut_heading()),
            ),
            PageSection(
                "review", "For a reviewer", (self.winner or {}).get("certificate"), leads=True
            ),
            PageSection("verdicts", "Each concept", self.summary),
            PageSection(
                "leakage",
                "What can still be read" if self.winner else "What can be read",
                has_model,
            ),
            PageSection(
                "groups",
                "Each group",
                has_model and self.kind.is_predicted,
                self.kind.groups_template,
            ),
            PageSection(
                "settings", "Which settings mattered", self.effects.varied or self.effects.fixed
            ),
        ]

    def leakages(self) -> list[findings.Leakage]:
        return findings.leakages(self)

    def flags(self) -> list[str]:
        is_readable = any(each.is_readable for each in self.leakages())
        return ["a suppressed concept can still be read"] if is_readable else []

    @property
    def groups(self) -> Groups:
        return Groups(self)

    @cached_property
    def effects(self) -> Effects:
        return effects(self)

    @cached_property
    def discovered(self) -> dict[str, Any]:
        return read_discoveries(self.folder / DISCOVERED)

    @property
    def kind(self) -> TargetKind:
        return TARGET_KINDS[self.spec["data"].get("task") or "classification"]

    @property
    def must_go(self) -> list[str]:
        return [name for name, each in self.spec["concepts"].items() if each["role"] == "suppress"]

    @cached_property
    def concepts(self) -> list[str]:
        """The concepts in order of relevance: suppressed ones, then by effect, then by bias."""
        found = {} if self.summary is None else self.summary["concepts"]

        def relevance(name: str) -> tuple[bool, bool, float, float]:
            concept = found.get(name, {})
            return (
                name in self.must_go,
                name in self.suppressed,
                concept.get("effect", {}).get("mean", 0.0),
                concept.get("association", {}).get("train") or 0.0,
            )

        prefix = "val_leakage/"  # The spec does not list discovered concepts.
        names = [c.removeprefix(prefix) for c in self.results.trials if c.startswith(prefix)]
        return sorted(found or names, key=relevance, reverse=True)

    @cached_property
    def traded(self) -> list[str]:
        """The first objective, and then what it is traded against."""
        metrics = super().traded
        if len(metrics) > 1:
            return metrics
        if not metric_of(metrics[0]).measures_the_task:
            return [*metrics, self.kind.target.headline]
        # Leakage is shown only if the spec limits it. Otherwise trials run just two of the probes.
        bounds_leakage = any(
            each["role"] == "suppress" and each.get("max_leakage", 0) < 1
            for each in self.spec["concepts"].values()
        )
        kinds = ["dp_gap", "worst_group_accuracy"]
        if self.shortcut_heading():  # Parity between the classes that rows look like means nothing.
            kinds.reverse()
        if bounds_leakage:
            kinds.insert(0, "leakage")
        others = [f"{kind}/{name}" for name in self.concepts for kind in kinds]
        return [*metrics, next(filter(self.is_scored, others), others[0])]
