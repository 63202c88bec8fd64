"""The app, as commands are given it."""

from typing import Annotated

from cyclopts import Parameter

from inturn.loading import load_app

__all__ = ["AppSource", "load_app", "names_code"]

AppSource = Annotated[str, Parameter(help="`module:attribute`, a Python file or a TOML file.", env_var="INTURN_APP")]


def names_code(text: str) -> bool:
    """Whether this is more than an app's name, which can hold none of these characters."""
    return any(mark in text for mark in ":./")
