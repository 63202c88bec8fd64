"""A simulated fleet that real workers upgrade, and a check of what its devices saw."""
