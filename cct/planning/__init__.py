"""From a spec to a problem that is known to be sound, before any long work starts."""
