"""Banded solves, products and factors, and the smoother."""
