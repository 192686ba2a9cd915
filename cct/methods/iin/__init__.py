"""IIN, a normalising flow that separates features into one factor for each concept."""
