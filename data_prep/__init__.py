"""Turns downloads and folders into TFDS ArrayRecord data sets."""
