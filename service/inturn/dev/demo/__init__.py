"""A simulated fleet that real workers upgrade, and a verdict on what its devices saw."""
