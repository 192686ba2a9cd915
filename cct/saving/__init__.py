"""Modules to JSON and tensors, and back, without pickle."""
