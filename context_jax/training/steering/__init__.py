"""Teaches the small network to follow a demonstration, once its finder is trained."""
