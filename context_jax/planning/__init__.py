"""What a training step takes on hardware that is not here."""
