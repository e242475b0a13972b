"""Turns folders of images and labels into TFDS ArrayRecord data sets."""
