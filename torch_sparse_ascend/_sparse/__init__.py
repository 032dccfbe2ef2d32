"""Sparse matrices, with their products, sums and triangular solves."""

from . import in_torch, pytree  # noqa: F401
