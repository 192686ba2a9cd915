"""Small generated data, and ways to run the product on it."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image
from recipes import HEAD, recipe
from typer.testing import CliRunner

from cct.cli import app
from cct.executors.local import LocalExecutor
from cct.model.files import write_files
from cct.nn.context import Context
from cct.records.record import Job, Record
from cct.run import sweep as sweep_module
from cct.sources.source import Source
from cct.spec.loader import load_matrix, load_spec
from cct.storage.storable import unpack
from cct.storage.store import Store
from cct.workflows import workflow_for
from cct.workflows.new_head.evaluator import trial_files
from cct.workflows.new_head.planning.inputs import source_key, store_inputs
from cct.workflows.new_head.planning.problem import plan_problem
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.stages import train_model

ROOT = Path(__file__).parents[2]
SPLITS = {"train": 600, "representative": 600, "validation": 400, "test": 400}
QUICK_FLOW = {"steps": 60, "blocks": 1, "hidden": 16}
LOANS_SPEC = {
    "data": {**{name: f"{name}.csv" for name in SPLITS}, "target": "approved"},
    "concepts": {"branch": "search", "channel": "search"},
    "space": {**HEAD, "method": "iin", "zb": 2, "prototype": "mean", "learning_rate": [0.02, 0.04]},
    "methods": {"iin": QUICK_FLOW},
    "search": {"sampler": "grid", "trials": 20, "finalists": 2, "reruns": 2},
}


def loans(rows, *, biased, seed):
    """`branch` equals the target in biased rows; `channel` never matters."""
    generator = np.random.default_rng(seed)
    approved = generator.random(rows) < 0.5
    north = approved if biased else generator.random(rows) < 0.5
    noise = generator.normal(size=(rows, 8)).round(3)
    return pd.DataFrame(
        {
            "income": (2.2 * approved + generator.normal(size=rows)).round(3),
            "branch": np.where(north, "north", "south"),
            "distance": (4 * north + 0.3 * generator.normal(size=rows)).round(3),
            "channel": generator.choice(["web", "phone"], rows),
            **{f"x{index}": noise[:, index] for index in range(8)},
            "approved": np.where(approved, "yes", "no"),
        }
    )


def write_loans(folder):
    for seed, (name, rows) in enumerate(SPLITS.items()):
        frame = loans(rows, biased=name == "train", seed=seed)
        frame = frame.drop(columns="approved") if name == "representative" else frame
        frame.to_csv(folder / f"{name}.csv", index=False)


def write_pictures(folder, count=240, *, by_class=False):
    """Bars across or down (the target), in red or green (the concept), of mixed sizes."""
    generator, rows = np.random.default_rng(0), []
    for number in range(count):
        shape, tint = ("across", "down")[number % 2], ("red", "green")[number // 2 % 2]
        pixels = generator.integers(
            60, size=(*generator.integers(24, 40, size=2), 3), dtype=np.uint8
        )
        (pixels if shape == "across" else pixels.transpose(1, 0, 2))[
            8:16, :, int(tint == "green")
        ] = 255
        file = f"{shape}/{tint}/{number}.png" if by_class else f"images/{number}.png"
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / file)
        rows.append({"photo": file, "shape": shape, "tint": tint})
    return pd.DataFrame(rows)


def changed(spec, **sections):
    spec = copy.deepcopy(spec)
    for name, section in sections.items():
        is_section = isinstance(section, dict) and isinstance(spec.get(name), dict)
        spec[name] = {**spec[name], **section} if is_section else section
    return spec


def write_spec(folder, spec, name="spec.yaml"):
    (folder / name).write_text(yaml.safe_dump(spec, sort_keys=False))
    return folder / name


def launch_command(*arguments):
    return [sys.executable, str(ROOT / "launch" / "sweep.py"), *map(str, arguments)]


def launch(*arguments, **options):
    return subprocess.run(
        launch_command(*arguments),
        capture_output=True,
        text=True,
        timeout=400,
        check=False,
        **options,
    )


def run_sweep(spec, out, *, trials=None, overrides=None):
    """As `cct.sweep`, with the trials run in this process."""
    overrides = {**(overrides or {}), **({"search.trials": trials} if trials else {})}
    matrix = load_matrix(spec, overrides)
    workflow = workflow_for(matrix.shared.space)()
    return sweep_module.run_sweep(matrix, workflow, str(out), LocalExecutor())


def use_local_executor(patch):
    patch.setattr("cct.executors.ray.ray_executor.RayExecutor", lambda _: LocalExecutor())


def sweep_here(folder, spec, out="out"):
    results = run_sweep(write_spec(folder, spec), folder / out)
    assert results.trials["error"].dropna().tolist() == []
    return results


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def refusal(*arguments):
    """The one message that bad input earns."""
    result = cli(*arguments)
    assert result.exit_code == 2, result.output
    assert sum(line.startswith("Error: ") for line in result.stderr.splitlines()) == 1
    return result.stderr


class Bench:
    """A spec taken as far as its trials, without Ray."""

    def __init__(self, folder, spec, store="store"):
        self.problem = plan_problem(load_spec(write_spec(folder, spec)))
        self.store = Store(folder / store)
        self.staged = store_inputs(self.problem, source_key(self.problem), self.store, Context())
        self.task = self.staged.task

    def recipe(self, suppress=(), **given):
        method = "iin" if "iin" in self.task.edits.methods else next(iter(self.task.edits.methods))
        edit = {"method": method, "zb": 2, "prototype": "mean"} if suppress != () else {}
        if suppress is None:
            edit |= {"gate_every": 2, "gate_epochs": 5}
        given = {"layer": next(iter(self.problem.widths)), "suppress": suppress, **edit, **given}
        if suppress is None:
            given.setdefault("selection", "gumbel")
        return recipe(**given)

    def trial(self, recipe, replicate=0, on_epoch=None):
        return Trial(self.task, recipe, replicate, self.store, Context(on_epoch=on_epoch))

    def predictor(self, recipe, replicate=0):
        return train_model(self.trial(recipe, replicate))

    def export(self, recipe, to):
        """Returns the logits that the trial gives the validation rows."""
        job = Job(trial_id="t1", phase="search", baseline=None, replicate=0, recipe=recipe)
        run = Record(job=job, status="ok", seed=0, seconds=0, suppress=list(recipe.suppress))
        source, predictor = (
            unpack(self.store.get(self.staged.source), Source),
            self.predictor(recipe),
        )
        write_files(
            trial_files(source, predictor, run, self.problem.dataset.codebook.to_json()), to
        )
        return predictor(self.trial(recipe).rows(self.task.splits.validation))


def comparable(trials):
    """Each tuning trial's parameters and metrics, without what depends on when and where it ran."""
    tuned = trials[trials["replicate"] == 0]
    kept = tuned.drop(columns=["trial_id", "seconds", "node", "gpu_share"])
    return sorted(kept.to_json(orient="records", lines=True, double_precision=15).splitlines())
