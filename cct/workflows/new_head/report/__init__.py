"""The printed result, figures and HTML report of a sweep with a new head."""
