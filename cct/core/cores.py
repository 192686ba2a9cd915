"""Counts the CPU cores that this process may use."""

from joblib import cpu_count


def usable_cores() -> int:
    """Count the cores that the process's CPU affinity and its container's quota allow."""
    return int(cpu_count())
