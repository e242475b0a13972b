"""From files or a renderer to batches of training grids."""
