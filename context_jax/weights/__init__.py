"""Parameters on disk, in our format and in PyTorch's."""
