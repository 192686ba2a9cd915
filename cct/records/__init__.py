"""The files in a sweep's folder. All others can be rebuilt from its journal of trials."""
