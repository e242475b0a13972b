"""Measures speed and memory, against the device and against PyTorch."""
