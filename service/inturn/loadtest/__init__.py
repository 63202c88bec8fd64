"""Puts an app of its own under load on a broker, and checks it from what its steps recorded."""
