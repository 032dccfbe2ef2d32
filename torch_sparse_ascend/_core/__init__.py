"""What every family of ops builds on. It imports nothing else of the package."""

from . import late_setup  # noqa: F401
