"""A quick look at the layers before any trial: screening concepts, and proposing new ones."""
