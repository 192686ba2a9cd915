"""Records with chosen figures, for testing what is decided from them."""

import numpy as np
from recipes import HEAD, recipe

from cct.records.record import Job, Record
from cct.search.candidates import Candidate


def record(job, status="ok", collapsed=False, resampled=None, **metrics):
    suppress = ["a"] if job.recipe.chooses_concepts else list(job.recipe.suppress)
    return Record(
        job=job,
        status=status,
        seed=0,
        seconds=0,
        suppress=suppress,
        collapsed=collapsed,
        metrics=metrics,
        resampled=resampled or {},
    )


def candidate(accuracy, leakage=0.0, suppress=("a",), spread=0.0, collapsed=False, layer="one"):
    """`accuracy` has a figure for each seed; `spread` is its error from the validation rows."""
    config = recipe(**HEAD, layer=layer, method="iin", zb=2, suppress=suppress)
    wobble = spread * np.resize([1, -1], 200)
    return Candidate(
        tuple(
            record(
                Job(
                    trial_id=f"t{seed}",
                    phase="finalist",
                    baseline=None,
                    replicate=seed,
                    recipe=config,
                ),
                collapsed=collapsed,
                resampled={"accuracy": (value + wobble).tolist()},
                **{"accuracy": value, "leakage": leakage, "leakage/a": leakage},
            )
            for seed, value in enumerate(np.atleast_1d(accuracy), 1)
        )
    )
