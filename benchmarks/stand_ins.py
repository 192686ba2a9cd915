"""Every CelebA and Waterbirds spec, whole, on small generated folders in those sets' layouts.

This shows that they run. Its figures say nothing about the real sets.

python benchmarks/stand_ins.py [SPEC]...
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import SWEEP, measure

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from stand_in_images import SPECS, shrunk, write_stand_ins

import cct

if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        root = write_stand_ins(Path(scratch))
        for name in sys.argv[1:] or SPECS:
            overrides = shrunk(name, root) | {"store.path": str(root / "store")}
            settings = [f"--set={key}={value}" for key, value in overrides.items()]
            usage = measure([*SWEEP, name, "--out", str(root / name), *settings], root / "log")
            trials = cct.load_results(root / name).trials
            assert set(trials["status"]) == {"ok"}, trials["error"].dropna()
            figures = sorted({path.name for path in (root / name).rglob("figures/*.png")})
            print(f"{name}: {len(trials)} trials, {usage.seconds:.0f} s, {figures}", flush=True)
