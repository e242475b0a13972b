"""Attention and matrix products, in the form that each kind of device runs best."""
