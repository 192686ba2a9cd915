"""Target models, and how they and the Gumbel gates are trained."""
