"""The built-in example from a cold store, for search seeds 0, 1 and 2: answer, time and memory."""

from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import SWEEP, measure

import cct
from cct.report.terminal import with_interval
from cct.workflows.new_head.report.outcome import describe_edit


def main() -> None:
    for seed in range(3):
        with TemporaryDirectory() as scratch:
            out = Path(scratch) / "out"
            usage = measure(
                [*SWEEP, "--out", str(out), "--set", f"search.seed={seed}"], out.with_name("log")
            )
            summary = cct.load_results(out).summary
        assert summary is not None
        winner = summary["winner"]
        print(f"seed {seed}: suppress {describe_edit(winner['suppress'], winner['params'])}")
        for name, model in {"winner": winner, **summary["baselines"]}.items():
            print(f"  {name}: accuracy {with_interval(model['test']['accuracy'])}")
        print("  verdicts:", {name: each["verdict"] for name, each in summary["concepts"].items()})
        print(f"  {summary['trials']}, {usage}", flush=True)


if __name__ == "__main__":
    main()
