"""Holds the errors, labels, limits and console output that the rest of the package uses."""
