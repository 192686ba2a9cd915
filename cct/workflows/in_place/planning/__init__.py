"""Checks the spec of a sweep that edits the weights, and prepares and caches its batches."""
