"""Probes: newly trained classifiers that try to predict a concept from features."""
