"""95% intervals that hold for small groups, for extremes and at zero, where percentiles do not."""
