"""The concepts of the catalogue. Each file defines `ENTRY`, and its name is the concept's."""
