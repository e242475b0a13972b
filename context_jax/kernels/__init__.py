"""Attention with a decomposed relative bias, for CPU, GPU and TPU."""
