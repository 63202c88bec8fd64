"""A worker: its share of the partitions, its runs, and its start and shutdown."""

import lazy_loader

# A runner process uses `logs` and `process` of this package, and stays smaller without the rest.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
