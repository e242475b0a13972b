"""Scores a model, or another method's files, on a data set."""
