"""Invertible layers and the flows made of them."""
