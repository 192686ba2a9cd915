"""Trials that edit a whole model in place: statistics, methods, folding and scores."""
