"""Readers and built-in sets, which all end in one `Dataset` with four splits."""
