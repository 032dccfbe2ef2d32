"""What each launch did, per core. These are counts, not timings."""

import contextlib
import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from ._runtime import library, synchronize


class Counts(NamedTuple):
    gm_bytes_read: int
    gm_bytes_written: int
    scalar_gm_reads: int
    vector_instructions: int
    vector_elements: int
    cube_multiply_adds: int
    threads: int = 0
    warp_requests: int = 0
    busiest_warp_requests: int = 0
    transactions: int = 0
    warp_operations: int = 0
    barriers: int = 0


# Bytes that one core, or the threads of all cores, read and wrote the same number of times.
_SPAN = np.dtype([(name, np.int64) for name in ("begin", "end", "core", "reads", "writes")])
_COUNTS = np.dtype([(name, np.int64) for name in Counts._fields])


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    """The addresses from a tensor's first element to the end of its last."""
    if tensor.numel() == 0:
        return 0, 0
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _union_size(begins: np.ndarray, ends: np.ndarray) -> int:
    order = np.argsort(begins, kind="stable")
    reached = np.maximum.accumulate(np.concatenate([[0], ends[order]]))
    return int((reached[1:] - np.maximum(begins[order], reached[:-1])).sum())


@dataclass(frozen=True, eq=False)
class Launch:
    """One launch. Tensors given to its methods must have been alive while it ran."""

    kernel: str
    queued: bool  # it came through torch_npu's task queue
    cores: list[Counts]
    _spans: np.ndarray = field(repr=False)

    @property
    def total(self) -> Counts:
        return Counts(*map(sum, zip(*self.cores, strict=True)))

    def bytes_read(self, tensor: torch.Tensor) -> int:
        """Bytes read from the tensor's memory. A byte that is read twice counts twice."""
        return int(self._overlap(tensor) @ self._spans["reads"])

    def bytes_written(self, tensor: torch.Tensor) -> int:
        """Bytes written to the tensor's memory. A byte that is written twice counts twice."""
        return int(self._overlap(tensor) @ self._spans["writes"])

    def footprint_outside(self, *tensors: torch.Tensor) -> int:
        """Distinct bytes touched outside the tensors: given all operands, the workspace used."""
        begins, ends = np.array([_extent(t) for t in tensors], np.int64).reshape(-1, 2).T
        together = _union_size(
            np.concatenate([begins, self._spans["begin"]]),
            np.concatenate([ends, self._spans["end"]]),
        )
        return together - _union_size(begins, ends)

    def _overlap(self, tensor: torch.Tensor) -> np.ndarray:
        begin, end = _extent(tensor)
        return self._spans["end"].clip(begin, end) - self._spans["begin"].clip(begin, end)


class _RecordView(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_char_p),
        ("queued", ctypes.c_bool),
        ("cores", ctypes.c_void_p),
        ("core_count", ctypes.c_size_t),
        ("spans", ctypes.c_void_p),
        ("span_count", ctypes.c_size_t),
    )


def _copy(address: int, count: int, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(ctypes.string_at(address, count * dtype.itemsize), dtype)


@contextlib.contextmanager
def record() -> Iterator[list[Launch]]:
    """Gives a list that holds the block's launches once the block has ended."""
    runtime = library()
    launches: list[Launch] = []
    synchronize()
    first = runtime.stand_in_start_recording()
    try:
        yield launches
        synchronize()
        view = _RecordView()
        while runtime.stand_in_view_record(first + len(launches), ctypes.byref(view)):
            cores = [Counts(*row) for row in _copy(view.cores, view.core_count, _COUNTS).tolist()]
            spans = _copy(view.spans, view.span_count, _SPAN)
            launches.append(Launch(view.kernel.decode(), view.queued, cores, spans))
    finally:
        runtime.stand_in_stop_recording()
