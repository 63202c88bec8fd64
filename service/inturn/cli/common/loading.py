"""The app, as commands are given it."""

from typing import Annotated

from cyclopts import Parameter

from inturn.loading import load_app

__all__ = ["AppSource", "load_app"]

AppSource = Annotated[str, Parameter(help="`module:attribute`, a Python file or a TOML file.", env_var="INTURN_APP")]
