"""Sweeps that edit a frozen source's features, and train a new head on them."""
