"""Frozen models with named layers, and what turns raw input into tensors for them."""
