"""From images to erased images, masks and scores."""
