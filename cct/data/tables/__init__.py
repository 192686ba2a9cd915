"""Reading table files and parsing their cells."""
