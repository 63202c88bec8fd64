class TopologyError(Exception):
    """The broker cannot hold this app as it is. The message says what to do."""
