"""Running a command while watching its time and memory."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SWEEP = [sys.executable, str(Path(__file__).parents[1] / "launch" / "sweep.py")]
SAMPLE_SECONDS = 1.0


@dataclass(frozen=True)
class Usage:
    seconds: float
    total_gb: float
    """Peak over all its processes, counting each shared page once (PSS)."""
    summed_rss_gb: float
    """The same, counting a shared page for every process that maps it."""
    driver_gb: float
    """Peak resident memory of the command's own process."""


def measure(command: list[str], log: Path, statuses: tuple[int, ...] = (0,)) -> Usage:
    started, total, summed, driver = time.monotonic(), 0, 0, 0
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as running:
        root = psutil.Process(running.pid)
        while running.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                status = Path(f"/proc/{running.pid}/status").read_text()
                driver = int(status.split("VmHWM:")[1].split()[0]) * 1024
                found = [each.memory_full_info() for each in (root, *root.children(recursive=True))]
                total = max(total, sum(each.pss for each in found))
                summed = max(summed, sum(each.rss for each in found))
            with suppress(subprocess.TimeoutExpired):
                running.wait(SAMPLE_SECONDS)
    if running.returncode not in statuses:
        sys.exit(f"{' '.join(command)} ended with {running.returncode}:\n{log.read_text()[-3000:]}")
    return Usage(time.monotonic() - started, total / 1e9, summed / 1e9, driver / 1e9)
