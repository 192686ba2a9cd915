"""How soon the default sampler reaches what random search reaches, on precomputed trials.

python benchmarks/sampler_speed.py [TABLE.json]

Every trial of a digits space is run once, with each stage timed. Both samplers then play on that
table with one worker and a clock, and pay for a shared stage once. TABLE keeps it for another run.
"""

import json
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from cct.nn.context import Context, threads
from cct.records.record import Job, Record
from cct.search.sampler import Sampler
from cct.spec.loader import load_spec
from cct.storage.store import Store
from cct.workflows.new_head.plan import winner_rule
from cct.workflows.new_head.planning.inputs import source_key, store_inputs
from cct.workflows.new_head.planning.problem import Problem, plan_problem
from cct.workflows.new_head.planning.survey_result import Survey, survey, surveyed
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.stages import train_model, trained_suppressor
from cct.workflows.new_head.trial.trial import run_trial

SPACE = {
    "method": ["transport", "leace", "iin"],
    "layer": ["conv2", "conv3", "code"],
    "selection": "mask",
    "transfer": "source",
    "zb": [2, 4],
    "prototype": ["mean", "zero"],
    "learning_rate": 1e-2,
    "weight_decay": [1e-5, 1e-3, 1e-1],
}
METRIC, TRIALS, SEEDS = "group_balanced_accuracy", 40, 10


def precomputed(problem: Problem) -> dict:
    """For each configuration: its score, and the seconds of its fit, its probes and its head."""
    table = {}
    with TemporaryDirectory() as scratch, threads(1):
        store = Store(Path(scratch))
        staged = store_inputs(problem, source_key(problem), store, Context())
        found = survey(problem, staged, store, Context().device)
        for config in (problem.space.draw(draws.get) for draws in problem.space.walk()):
            trial, moments = Trial(staged.task, config, 0, store, Context()), [time.process_time()]
            if config.edit:
                trained_suppressor(trial)
            moments.append(time.process_time())
            train_model(trial)
            moments.append(time.process_time())
            score = run_trial(Trial(staged.task, config, 0, store, Context())).scores[METRIC][0]
            table[repr(config)] = [
                score,
                moments[1] - moments[0],
                moments[2] - moments[1],
                time.process_time() - moments[2],
            ]
        return {"trials": table, "survey": found.to_json()}


def play(problem: Problem, table: dict, name: str, seed: int) -> list[tuple[float, float]]:
    """The clock and the score after each trial."""
    space, costs = problem.space, {}

    def shared(config) -> list:
        return [
            ("fit", config.fit()),
            ("probes", config.fit(), config.layer, config.suppress, config.prototype),
        ]

    for config in (space.draw(draws.get) for draws in space.walk()):
        _, fit, _, probes = table[repr(config)]
        for stage, seconds in zip(shared(config), (fit, probes), strict=True):
            costs[stage] = max(costs.get(stage, 0), seconds)
    sampler, clock, history = Sampler(space, winner_rule(problem.spec), name, seed, []), 0.0, []
    for number in range(TRIALS if name == "random" else 5 * TRIALS):
        started = time.process_time()
        config, draws = sampler.ask()
        clock += time.process_time() - started
        score, _, seconds, _ = table[repr(config)]
        seconds += sum(costs.pop(stage, 0) for stage in shared(config))
        job = Job(
            trial_id=str(number),
            phase="search",
            baseline=None,
            replicate=0,
            recipe=config,
            draws=draws,
        )
        sampler.tell(
            Record(
                job=job,
                status="ok",
                seed=0,
                seconds=seconds,
                suppress=list(config.suppress),
                metrics={METRIC: score},
            )
        )
        history.append((clock := clock + seconds, score))
    return history


def main(path: Path | None) -> None:
    problem = plan_problem(load_spec("digits", {"space": SPACE}))
    kept = json.loads(path.read_text()) if path and path.exists() else precomputed(problem)
    if path:
        path.write_text(json.dumps(kept))
    problem, table = surveyed(problem, Survey(**kept["survey"])), kept["trials"]
    of_budget, of_arrival = [], []
    for seed in range(SEEDS):
        by_chance, ours = (play(problem, table, name, seed) for name in ("random", "tpe"))
        arrival, goal = max(by_chance, key=lambda each: each[1])
        reached = next((clock for clock, score in ours if score >= goal), float("inf"))
        of_budget.append(reached / by_chance[-1][0])
        of_arrival.append(reached / arrival)
        print(
            f"seed {seed}: random search has {goal:.3f} at {arrival:.1f}",
            f"of its {by_chance[-1][0]:.1f} s; tpe at {reached:.1f} s",
        )
    print(
        f"{len(table)} trials in the table.",
        f"The median share of random search's time is {median(of_budget):.2f},",
    )
    print(f"and {median(of_arrival):.2f} of the time until it drew its best.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
