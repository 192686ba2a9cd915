"""One trial: its configuration, and the cached stages that train and score it."""
