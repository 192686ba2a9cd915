"""Running a sweep. This is the only package that imports Ray or Optuna."""
