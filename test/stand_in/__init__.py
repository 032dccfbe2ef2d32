"""Controls the CANN stand-in from a process started by test/with_npu. See docs/developing/stand-in.md."""

from ._counts import Counts, Launch, record
from ._runtime import configure

__all__ = ["Counts", "Launch", "configure", "record"]
