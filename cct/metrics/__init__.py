"""Task, fairness and leakage metrics, each on the rows as they are and on bootstrap resamples."""
