"""Calls on DTensors, and a sparse matrix that is spread over ranks."""

from . import split  # noqa: F401
