"""Apps with no Python: a TOML file whose steps are HTTP calls."""

from inturn.declarative.errors import AppFileError
from inturn.declarative.loader import load

__all__ = ["AppFileError", "load"]
