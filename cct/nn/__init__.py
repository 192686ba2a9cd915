"""Layers, optimisers and training helpers shared by the methods, heads and probes."""
