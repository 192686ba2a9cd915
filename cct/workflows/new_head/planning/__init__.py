"""Checking a spec against its data and filling in defaults, before any long work starts."""
