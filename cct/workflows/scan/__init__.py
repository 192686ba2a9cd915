"""Scans a model for the concepts that it reacts to. It changes no model, and needs no Ray."""
