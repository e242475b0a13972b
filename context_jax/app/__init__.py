"""A web page, and an HTTP interface, on top of the Predictor."""
