"""A SparseMatrix as the tensors in it, which is how torch.export and torch.func see it.

Every matrix flattens to the same structure, so that a graph exported with one suits all. The packed
form stays behind, as it would go stale if the values were mapped.
"""

import contextlib
import weakref
from typing import Any

import torch
from torch import Tensor

from .._core.modes import outside_inference_mode
from .._core.torch_private import (
    EXPORT_TRACES_ARGUMENTS_AS_GIVEN,
    register_container,
    without_subclasses,
)
from .matrix import SparseMatrix
from .pattern import Orientation, SortedOrientation

# For each orientation: whether it has the entries in their own order, and whether it is sorted.
_Kind = list[list[bool]]

# torch.export replaces each attribute of a module by what it gets from flattening and unflattening
# it. This finds such a matrix again from its tensors, so that the module keeps the one that it had.
_ORIGINALS: weakref.WeakValueDictionary[tuple[int, ...], SparseMatrix] = (
    weakref.WeakValueDictionary()
)


def _identity(values: Any, rows: Any, columns: Any) -> tuple[int, ...]:
    return tuple(map(id, (values, *rows, *columns)))


def _with_order(side: Orientation) -> tuple[Tensor | None, ...]:
    col, order = side.col, side.order
    if order is None and not EXPORT_TRACES_ARGUMENTS_AS_GIVEN:
        order = torch.arange(col.shape[0], dtype=col.dtype, device=col.device)
    return side.crow, col, order


def _flatten(matrix: SparseMatrix) -> tuple[list[Any], _Kind | None]:
    kind = [[side.order is None, isinstance(side, SortedOrientation)] for side in matrix._pattern]
    values, rows, columns = matrix._values, matrix._rows, matrix._columns
    if not isinstance(values, Tensor):
        # torch.compile is moving the nodes of a graph into a subgraph, and nothing may be computed.
        return [values, rows.arrays(), columns.arrays(), matrix._token], kind

    is_real = type(rows.col) is Tensor
    is_met_by_tracer = is_real and type(torch.empty(0)) is not Tensor
    with without_subclasses() if is_met_by_tracer else contextlib.nullcontext():
        if matrix._token is not None and not is_met_by_tracer:
            # The parts are not watched, so they must not share memory with the source.
            values = matrix._current_values().clone()
        with outside_inference_mode():
            children = [values, _with_order(rows), _with_order(columns)]
    if is_met_by_tracer:
        _ORIGINALS[_identity(*children)] = matrix
        if matrix._watch is not None and matrix._token is not None:
            matrix._watch.last_as_long_as(matrix._token)
    # If the graph is traced from the matrix itself, its kind makes the graph refuse any other.
    return children, kind if EXPORT_TRACES_ARGUMENTS_AS_GIVEN else None


def _unflatten(children: Any, kind: _Kind | None) -> SparseMatrix:
    values, rows, columns, *token = children
    if not torch.compiler.is_dynamo_compiling() and type(torch.empty(0)) is not Tensor:
        original = _ORIGINALS.pop(_identity(values, rows, columns), None)
        if original is not None:
            return original
    sides = []
    for (crow, col, order), (is_in_order, is_sorted) in zip(
        (rows, columns), kind or [[False, False]] * 2, strict=True
    ):
        side = SortedOrientation if is_sorted else Orientation
        sides.append(side(crow, col, None if is_in_order else order))
    return SparseMatrix(
        _values=values, _rows=sides[0], _columns=sides[1], _token=token[0] if token else None
    )


register_container(
    SparseMatrix,
    ("_values", "_rows", "_columns"),
    _flatten,
    _unflatten,
    # A graph that was saved under the plain name has an entry order built in, and must not load.
    serialized_type_name="torch_sparse_ascend.SparseMatrix.in_any_order",
)
