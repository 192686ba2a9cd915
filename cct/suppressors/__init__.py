"""Methods that remove concepts from features, one to a file, behind the interface in `base`."""
