"""Sweeps that edit a frozen pretrained model's features, and train a new head on them."""
