"""The network: no loss and no I/O."""
