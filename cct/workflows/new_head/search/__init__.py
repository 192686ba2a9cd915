"""The space and the winner of a sweep with a new head, and the verdict on each concept."""
