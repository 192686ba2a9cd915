"""Running a sweep, or a matrix of sweeps, from the spec to the final results."""
