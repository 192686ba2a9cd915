"""Presenting results: the terminal output, `report.html`, charts and pictures."""
