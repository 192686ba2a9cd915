"""What a trial costs besides its own work, early and late in a long sweep; and time to start.

python benchmarks/orchestration.py [TRIALS]

One worker runs tiny TPE trials. The cost is the time between two records, less the trial's own.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from measuring import SWEEP, measure

WINDOW = 100
SPEC = {
    "data": {"path": "rows.csv", "target": "y"},
    "concepts": {"c": "search"},
    "space": {"method": "leace", "epochs": 1},
    "search": {"baselines": "no_edit", "baseline_trials": 1, "reruns": 0},
    "resources": {"workers": 1},
}


def quickest(*arguments: str) -> float:
    seconds = []
    for _ in range(3):
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "cct", *arguments], capture_output=True, check=False)
        seconds.append(time.monotonic() - started)
    return min(seconds)


def main(trials: int, folder: Path) -> None:
    print(f"cct --help: {quickest('--help'):.2f} s")
    print(f"a spec error: {quickest('sweep', '--set', 'search.trails=1'):.2f} s", flush=True)
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(400, 4))).add_prefix("x")
    frame.assign(y=frame["x0"] + frame["x1"] > 0, c=frame["x2"] > 0).to_csv(
        folder / "rows.csv", index=False
    )
    (folder / "spec.yaml").write_text(json.dumps(SPEC))
    command = [
        *SWEEP,
        str(folder / "spec.yaml"),
        "--out",
        str(folder / "out"),
        "--trials",
        str(trials),
    ]
    usage = measure(command, folder / "log")
    files = sorted(
        (folder / "out/journal").glob("trial-*.json"), key=lambda file: file.stat().st_mtime
    )
    ends = [file.stat().st_mtime for file in files]
    own = [json.loads(file.read_text())["seconds"] for file in files]
    for last in (200 + WINDOW // 2, trials):
        costs = [ends[n] - ends[n - 1] - own[n] for n in range(last - WINDOW, last)]
        print(f"trials {last - WINDOW} to {last}: {1000 * mean(costs):.1f} ms each")
    print(usage)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 5000, Path(scratch))
