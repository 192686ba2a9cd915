"""95% confidence intervals for small groups, maxima and values near zero."""
