"""The answer, figures and page sections of a sweep with a new head."""
