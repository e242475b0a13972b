"""Training recipes: each file holds its differences from the defaults."""
