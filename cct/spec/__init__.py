"""The spec: its schema, and reading it from YAML."""
