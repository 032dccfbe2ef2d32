"""The axes of the banded Python functions. Each takes the function to call on the shards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ._bands import Band, system_axis
from ._sharded_ops import STACKED_SYSTEMS, SYSTEMS
from ._sharding import Axes, Split, batch_after, batch_around, needs_split, whole

if TYPE_CHECKING:
    from ._banded_functions import BandedFactor


def _along(op: str, name: str, rank: int, dim: int) -> Axes:
    return batch_around(system_axis(op, name, rank, dim) - rank)


def _band(band: Any, axes: Axes) -> tuple[Any, Axes]:
    """A 1-D band runs along dim, wherever that is."""
    return band, whole if isinstance(band, Tensor) and band.dim() == 1 else axes


def _bands(bands: Sequence[Band], axes: Axes) -> dict[str, tuple[Any, Axes]]:
    return {f"bands[{j}]": _band(band, axes) for j, band in enumerate(bands)}


def apply_bands(
    function: Callable[..., Tensor],
    name: str,
    bands: Sequence[Band],
    vector: Tensor,
    dim: int,
    **options: bool,
) -> Tensor:
    axes = _along(function.__name__, name, vector.dim(), dim)
    split = Split(function.__name__, {name: (vector, axes), **_bands(bands, axes)})
    return split.join(function(split.shards[1:], split.shards[0], dim=dim, **options), axes)


def smooth(
    function: Callable[..., Tensor], y: Tensor, dim: int, order: int, **others: Any
) -> Tensor:
    axes = _along(function.__name__, "y", y.dim(), dim)
    operands = {
        name: (value, axes) if name in ("y", "lam") else _band(value, axes)
        for name, value in {"y": y, **others}.items()
    }
    split = Split(function.__name__, operands)
    shards = dict(zip(operands, split.shards, strict=True))
    return split.join(function(**shards, dim=dim, order=order), axes)


def factor(
    function: Callable[..., BandedFactor], bands: Sequence[Band], dim: int, periodic: bool
) -> BandedFactor:
    rank = max(band.dim() for band in bands if isinstance(band, Tensor))
    axes = _along("factor_banded", "the widest band", rank, dim) if rank > 1 else whole
    split = Split("factor_banded", _bands(bands, axes))
    local = function(split.shards, dim=dim, periodic=periodic)
    # In a shard, a shared axis would look like one of which this rank has a single entry.
    joined = [split.join(band, SYSTEMS) for band in torch.broadcast_tensors(*local._bands)]
    return _with_tensors(local, split.join(local._factor, STACKED_SYSTEMS), joined)


def solve(factored: BandedFactor, b: Tensor, transpose: bool) -> Tensor:
    axes = _along("solve", "b", b.dim(), factored._dim)
    split = Split("solve", {**_parts(factored), "b": (b, axes)})
    local = _with_tensors(factored, split.shards[0], split.shards[1:-1])
    return split.join(local.solve(split.shards[-1], transpose=transpose), axes)


def slogdet(factored: BandedFactor) -> tuple[Tensor, Tensor]:
    split = Split("slogdet", _parts(factored))
    sign, log_det = _with_tensors(factored, split.shards[0], split.shards[1:]).slogdet()
    return split.join(sign, batch_after(0)), split.join(log_det, batch_after(0))


def _parts(factored: BandedFactor) -> dict[str, tuple[Any, Axes]]:
    return {"the factor": (factored._factor, STACKED_SYSTEMS), **_bands(factored._bands, SYSTEMS)}


def _with_tensors(like: BandedFactor, factor: Tensor, bands: Sequence[Tensor]) -> BandedFactor:
    return type(like)(tuple(bands), factor, like._dim, like._is_folded, like._dtype)


def map_bands(function: Callable[..., list[Tensor]], bands: Sequence[Tensor]) -> list[Tensor]:
    """For a function from bands to bands, all [m, *batch]."""
    if not needs_split(*bands):
        return function(bands)
    split = Split("BandedFactor", _bands(bands, SYSTEMS))
    # A DTensor that starts inside its memory cannot be saved.
    return [split.join(band.clone(), SYSTEMS) for band in function(split.shards)]
