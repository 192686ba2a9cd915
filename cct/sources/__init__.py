"""Loads the models that a sweep starts from, with their tokenizers or image preprocessing."""
