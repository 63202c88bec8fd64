"""Changing an app's partition count, or rebuilding its rings, while publishers go on."""

from inturn.admin.resize.procedure import Resized, ResizeRefused, resize

__all__ = ["ResizeRefused", "Resized", "resize"]
