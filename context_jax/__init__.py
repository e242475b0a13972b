"""ConText in JAX: erase the text in an image and segment its strokes, steered by an example."""
