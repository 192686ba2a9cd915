"""Caches intermediate results, writes local and remote files, and saves modules without pickle."""
