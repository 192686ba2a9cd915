"""A trial before it runs (`Job`) and after (`Record`)."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cct.core.parameters import AUTO
from cct.records.manifest import library_versions
from cct.records.recipe import Recipe

Phase = Literal["search", "baseline", "finalist", "confirm"]
Status = Literal["ok", "failed", "pruned"]
STATUSES: tuple[Status, ...] = ("ok", "failed", "pruned")


@dataclass(frozen=True)
class Calibration:
    """The automatically chosen number of latent dimensions for a concept, and the sizes tried."""

    zb: int
    steps: list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Job:
    trial_id: str
    phase: Phase
    baseline: str | None
    replicate: int
    """The rerun's number, which picks its seed. A trial's first run has 0."""
    recipe: Recipe
    draws: dict[str, Any] = field(default_factory=dict)
    """The parameter values that the sampler picked. A resumed sweep replays them to the sampler."""
    on_sample: bool = False
    """Whether the trial learns from only a sample of a large data set, to save time."""

    @property
    def number(self) -> int:
        return int(self.trial_id[1:])


class Step(NamedTuple):
    """How far a running job has come."""

    text: str
    """A phrase for the status line, such as "at step 20 of 60"."""
    share: float = 0.0
    """The share of the job that is done, where that is known."""


@dataclass(frozen=True, kw_only=True)
class Record:
    job: Job
    status: Status
    error: str | None = None
    traceback: str | None = None
    seed: int
    seconds: float
    node: str | None = None
    device: str | None = None
    gpu_share: float = 0.0
    suppress: list[str] | None = None
    gates: dict[str, float] | None = None
    suppression_rates: dict[str, float] | None = None
    calibration: Calibration | None = None
    collapsed: bool | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """Validation metrics, without those that could not be scored."""
    resampled: dict[str, list[float | None]] = field(default_factory=dict)
    """The objectives on each bootstrap resample, for paired comparisons between trials."""
    errors: dict[str, float] = field(default_factory=dict)
    """The standard errors of the metrics that decide the winner, if they were computed."""
    own_rows: dict[str, float] = field(default_factory=dict)
    """The constrained metrics of the model as it would be exported, to check the constraints again.

    They are scored on all labelled non-test rows if cct made the splits, and otherwise on the
    validation split.
    """
    stages: dict[str, str] = field(default_factory=dict)

    @property
    def final_recipe(self) -> Recipe:
        """The trial's configuration, with the concepts that it ended up suppressing."""
        return self.job.recipe.with_mask(tuple(self.suppress or ()))

    def params(self, recipe: Recipe | None = None) -> dict[str, Any]:
        """Return this trial's hyperparameters, or those of `recipe` if it is given.

        A concept's latent size (`zb`) of "auto" is replaced by the size that was chosen.
        """
        params = (recipe or self.job.recipe).params
        if params.get("zb") == AUTO:
            params["zb"] = self.calibration and self.calibration.zb
        return params

    def provenance(self) -> dict[str, Any]:
        """Return what an exported model records about the trial that made it."""
        return {
            "trial_id": self.job.trial_id,
            "params": self.params(self.final_recipe),
            "suppress": self.suppress,
            "versions": library_versions(),
        }

    def to_json(self) -> dict[str, Any]:
        job = vars(self.job) | {"recipe": self.job.recipe.to_json()}
        job = {"config" if name == "recipe" else name: value for name, value in job.items()}
        if not self.job.on_sample:
            del job["on_sample"]
        optional = ("errors", "own_rows")
        fields = {
            name: value for name, value in vars(self).items() if value or name not in optional
        }
        return fields | {"job": job, "calibration": self.calibration and vars(self.calibration)}

    @classmethod
    def from_json(cls, stored: dict[str, Any], recipe_type: type[Recipe]) -> "Record":
        job = dict(stored["job"])
        recipe = recipe_type.from_json(job.pop("config"))
        calibration = stored["calibration"] and Calibration(**stored["calibration"])
        return cls(**{**stored, "job": Job(**job, recipe=recipe), "calibration": calibration})
