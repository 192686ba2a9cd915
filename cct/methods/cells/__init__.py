"""A method that clusters rows into cells, and replaces each row by its cell's mean."""
