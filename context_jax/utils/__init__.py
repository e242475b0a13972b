"""Errors, files, progress bars and threads: nothing here knows about text."""
