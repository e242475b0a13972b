"""The loss, the update and what a run leaves in its workdir."""
