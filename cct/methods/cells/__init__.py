"""The `cells` method, which clusters the rows and replaces each row by its cluster's mean."""
