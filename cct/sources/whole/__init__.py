"""Pretrained models that keep their output head, for sweeps that edit the weights."""
