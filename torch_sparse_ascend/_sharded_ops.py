"""The axes of every op, and the two ways in which a call on DTensors gets to its shards.

A call that needs a gradient comes from the op's Autograd kernel. Any other comes from torch's
dispatch on subclasses. A rule of `register_sharding` would refuse a plain pattern, and leave the
backward pass to DTensor's rules for reshapes, which gather sharded batches.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._native import library, op_name, ops
from ._sharding import Axes, Label, Split, batch_after, batch_then, whole
from ._versions import Op

# From the arguments by name: the axes of the operands that may be split, then of the output.
Rule = Callable[[dict[str, Any]], tuple[dict[str, Axes], Axes]]

SYSTEMS, STACKED_SYSTEMS = batch_after(1), batch_after(2)
VECTORS, MATRICES = batch_then(None), batch_then(None, None)
COLUMNS, ROWS = batch_then(None, "free"), batch_then("free", None)


def _banded(*names: str, output: Axes = SYSTEMS) -> Rule:
    return lambda _: (
        {n: STACKED_SYSTEMS if n in ("factor", "spans") else SYSTEMS for n in names},
        output,
    )


def _band_gradients(given: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
    def output(rank: int) -> tuple[Label, ...]:
        labels = enumerate(STACKED_SYSTEMS(rank), -1)
        return tuple(None if axis in given["summed_axes"] else label for axis, label in labels)

    return {"u": SYSTEMS, "v": SYSTEMS}, output


def right_hand_side(b: Tensor, left: bool = True) -> Axes:
    """Also the axes of the result: one vector for each matrix, if b is a vector."""
    return VECTORS if b.dim() == 1 else COLUMNS if left else ROWS


def _triangular(given: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
    axes = right_hand_side(given["b"], given.get("left", True))
    return {"b": axes, "a": MATRICES}, axes


def _planned(name: str, given: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
    axes = right_hand_side(given[name])
    return {name: axes, "values": VECTORS}, axes


def _entries(_: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
    return {"a": VECTORS, "b": VECTORS}, VECTORS


_RULES: dict[str, Rule] = {
    "gpsv_interleaved_batch": _banded("b", "ds", "dl", "d", "du", "dw"),
    "gtsv_interleaved_batch": _banded("b", "dl", "d", "du"),
    "_banded_solve": _banded("factor", "b", "bands"),
    "_banded_matvec": _banded("x", "bands"),
    "_banded_factor": _banded("bands", output=STACKED_SYSTEMS),
    "_banded_inverse": _banded("factor", "bands", output=STACKED_SYSTEMS),
    "_banded_log_det": _banded("factor", "bands", output=batch_after(0)),
    "_band_gradients": _band_gradients,
    "_smooth": _banded("y", "lam", "weights", "spans"),
    "_smooth_scores": _banded("y", "lam", "weights", "spans"),
    "_smooth_response": _banded(
        "y", "lam", "weights", "spans", "force", "pull", output=STACKED_SYSTEMS
    ),
    "trmm": _triangular,
    "triangular_solve": _triangular,
    "_triangle_product": lambda _: ({"u": COLUMNS, "v": COLUMNS}, MATRICES),
    "spmv": lambda _: ({"x": VECTORS, "y": VECTORS, "values": VECTORS}, VECTORS),
    "spmm": lambda _: ({"x": COLUMNS, "y": COLUMNS, "values": VECTORS}, COLUMNS),
    "sddmm": lambda _: ({"a": COLUMNS, "b": ROWS}, VECTORS),
    "_planned_spmm": partial(_planned, "x"),
    "_scheduled_solve": partial(_planned, "b"),
    "_substitute": lambda _: ({}, whole),
    "_sum_at": lambda given: ({"values": VECTORS}, batch_then(*whole(len(given["shape"])))),
    "_add_entries": _entries,
    "_sampled_product": _entries,
}
# For errors, where a private op is how a public call gets here.
_PUBLIC_NAMES = {
    "_planned_spmm": "SparseMatrix product",
    "_scheduled_solve": "solve_triangular",
    "_sum_at": "SparseMatrix",
    "_add_entries": "SparseMatrix sum",
    "_sampled_product": "SparseMatrix product",
}


def map_entries(function: Callable[..., Tensor], values: Tensor, *arguments: Any) -> Tensor:
    """For a function of a matrix's values, [*, nnz], and of plain indices."""
    split = Split("SparseMatrix", {"values": (values, VECTORS)})
    return split.join(function(*split.shards, *arguments), VECTORS)


def call_on_shards(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    names = [argument.name for argument in op._schema.arguments]
    given = dict(zip(names, args, strict=False)) | kwargs
    axes, output = _RULES[op_name(op)](given)
    axes |= {name: whole for name in given if name not in axes}
    operands: dict[str, tuple[Any, Axes]] = {}
    for name in filter(given.__contains__, axes):
        if name == "bands":
            operands |= {f"bands[{j}]": (band, axes[name]) for j, band in enumerate(given[name])}
        else:
            operands[name] = given[name], axes[name]
    split = Split(_PUBLIC_NAMES.get(op_name(op), op_name(op)), operands)
    shards = dict(zip(operands, split.shards, strict=True))
    if "bands" in given:
        shards["bands"] = [shards.pop(f"bands[{j}]") for j in range(len(given["bands"]))]
    return split.join(op(**shards), output)


def register_dtensor_rules(dtensor: type) -> None:
    @torch.no_grad()
    def rule(_class: type, op: Op, _types: Any, args: Any, kwargs: Any) -> Tensor:
        return call_on_shards(op, args, kwargs)

    for name in _RULES:
        torch.library.register_torch_dispatch(
            getattr(ops, name).default, dtensor, rule, lib=library
        )
