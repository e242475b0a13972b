"""A web page on top of the Predictor."""
