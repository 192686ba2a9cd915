"""The stages of one configuration. Each is computed only if the store lacks it."""
