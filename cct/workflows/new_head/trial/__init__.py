"""One trial: its recipe, and the stored stages that train and score it."""
