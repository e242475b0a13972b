"""The one way in and out for pictures, and what is done to them on the host."""
