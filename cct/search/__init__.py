"""Choosing the next trial and the winning model. Only this package imports Optuna."""
