"""Data sets that cct generates, or can read from the files that their publishers provide."""
