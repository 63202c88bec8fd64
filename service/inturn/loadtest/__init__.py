"""Puts an app of its own under load on a broker, and judges it from what its steps recorded."""
