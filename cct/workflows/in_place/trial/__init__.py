"""Runs trials that edit a model's weights: gathers statistics, applies edits and scores them."""
