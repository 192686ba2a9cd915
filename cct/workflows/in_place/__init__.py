"""Sweeps that keep a finished model whole, and fold the edit into its weights."""
