"""A trial before it runs (`Job`) and after (`Record`)."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from cct.config import AUTO, Calibration, Config

Phase = Literal["search", "baseline", "finalist", "confirm"]
Status = Literal["ok", "failed", "pruned"]
STATUSES: tuple[Status, ...] = ("ok", "failed", "pruned")


@dataclass(frozen=True, kw_only=True)
class Job:
    trial_id: str
    phase: Phase
    baseline: str | None
    replicate: int
    """0 while tuning; 1 and up for reruns on fresh seeds."""
    config: Config
    draws: dict[str, Any] = field(default_factory=dict)
    """The sampler's choices, from which it is rebuilt."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Job":
        return cls(**{**stored, "config": Config.from_json(stored["config"])})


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
    """On validation; without those that could not be scored."""
    resampled: dict[str, list[float | None]] = field(default_factory=dict)
    """For reruns: the objectives on each bootstrap resample, the same resamples for all."""
    stages: dict[str, str] = field(default_factory=dict)

    @property
    def final_config(self) -> Config:
        """With the mask that the trial ended with."""
        return self.job.config.with_mask(tuple(self.suppress or ()))

    def params(self, config: Config | None = None) -> dict[str, Any]:
        """Those of `config`, by default the job's, with `zb` as the size that was used."""
        params = (config or self.job.config).params
        if params["zb"] == AUTO:
            params["zb"] = self.calibration and self.calibration.zb
        return params

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Record":
        calibration = stored["calibration"] and Calibration(**stored["calibration"])
        return cls(**{**stored, "job": Job.from_json(stored["job"]), "calibration": calibration})
