"""Run an app's jobs in a test, on a virtual clock and with no broker."""
