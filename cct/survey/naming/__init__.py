"""Says in a few words what the rows with each value of a discovered concept have in common."""
