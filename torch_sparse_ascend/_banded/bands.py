"""Brings bands, in the forms that users have them, into the ops' layout: [m, *batch]."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._core.arguments import check_real, check_tensor_or_number, from_numpy
from .._core.dtypes import HALF_TYPES, cast, is_floating, product_dtype

Band = Tensor | float | complex
MAX_HALF_BANDWIDTH = 8


def checked_list(op: str, bands: Sequence[Band]) -> list[Band]:
    if not isinstance(bands, (list, tuple)):
        raise TypeError(
            f"{op}: bands is a {type(bands).__name__}; it must be a list of bands, lowest first "
            "and indexed by row. For a tensor stacked that way, pass list(bands). SciPy's `ab` is "
            "indexed by column: pass [ab[k - j].roll(-j, -1) for j in range(-k, k + 1)]"
        )
    if len(bands) % 2 == 0 or len(bands) > 2 * MAX_HALF_BANDWIDTH + 1:
        raise ValueError(
            f"{op}: there are {len(bands)} bands; it must be an odd number up to "
            f"{2 * MAX_HALF_BANDWIDTH + 1}, with the diagonal in the middle. A missing band is 0"
        )
    if all(type(band) is Tensor and band.layout == torch.strided for band in bands):
        return list(bands)
    bands = [from_numpy(band) for band in bands]
    for index, band in enumerate(bands):
        check_tensor_or_number(op, f"bands[{index}]", band)
    return bands


def check_kinds(op: str, bands: Sequence[Tensor], like: Tensor, name: str) -> None:
    """For calls that begin with plain arithmetic, which would accept what the ops refuse."""
    if not is_floating(like):
        raise NotImplementedError(f"{op}: {name} has dtype {like.dtype}; it must be floating point")
    for index, band in enumerate(bands):
        if band.device != like.device:
            raise ValueError(
                f"{op}: bands[{index}] is on {band.device} but {name} is on {like.device}; they "
                "must be on one device"
            )
        if product_dtype(band) != product_dtype(like):
            raise TypeError(
                f"{op}: bands[{index}] has dtype {band.dtype} but {name} has {like.dtype}; they "
                "must have one dtype, so convert one with .to(dtype)"
            )


def system_axis(op: str, name: str, ndim: int, dim: int) -> int:
    if not -ndim <= dim < ndim:
        raise ValueError(f"{op}: dim is {dim} but {name} has {ndim} axes; it must be one of them")
    return dim % ndim


def systems_first(tensor: Tensor, axis: int, ndim: int) -> Tensor:
    """[m, *batch] with `ndim` axes. Missing batch axes come first, as in broadcasting."""
    moved = tensor.movedim(axis, 0) if axis else tensor
    return moved if moved.dim() == ndim else moved[(slice(None), *(None,) * (ndim - moved.dim()))]


def as_scalar(op: str, name: str, value: Band, like: Tensor) -> Tensor:
    """A number or a 0-d tensor in the dtype and on the device of `like`, as torch would take it."""
    check_real(op, name, value, like.dtype)
    if isinstance(value, Tensor):
        return value.to(like.device, like.dtype)
    if torch.compiler.is_compiling():
        # Unlike torch.full, this does not recompile when the number changes.
        return like.new_ones(()) * value
    try:
        return like.new_full((), value)
    except (RuntimeError, OverflowError):
        raise ValueError(
            f"{op}: {name} is {value}; it must be in the range of {like.dtype}"
        ) from None


def check_ndim(op: str, name: str, given: Tensor, like: Tensor, dim: int) -> None:
    """With more axes than `like`, a positive `dim` could mean an axis of either."""
    is_last = dim == -1 or (dim == like.dim() - 1 and given.dim() < like.dim())
    if given.dim() not in (1, like.dim()) and not is_last:
        raise ValueError(
            f"{op}: {name} has shape {list(given.shape)}, beside a tensor of shape "
            f"{list(like.shape)}; unless dim is -1, it must be 1-D or have that tensor's "
            f"{like.dim()} axes. Add axes of size 1 with unsqueeze"
        )


def _with_m_rows(op: str, name: str, band: Tensor, offset: int, m: int, periodic: bool) -> Tensor:
    length, diagonal_length = band.shape[0], max(m - abs(offset), 0)
    if length == m:
        return band
    if length == 1:
        return band.expand(m, *band.shape[1:])
    if length == diagonal_length and not periodic:
        before, after = (m - length, 0) if offset < 0 else (0, m - length)
        return torch.constant_pad_nd(band, [0, 0] * (band.dim() - 1) + [before, after])
    choices = f"{m}" if periodic or offset == 0 else f"{m}, or {diagonal_length} as a diagonal has"
    raise ValueError(
        f"{op}: {name} has {length} entries along dim; it must have {choices}. A 1-D band always "
        "runs along dim: to give each system its own number, keep dim as an axis of size 1"
    )


def normalise(
    op: str, bands: Sequence[Band], like: Tensor, m: int, dim: int, periodic: bool
) -> list[Tensor]:
    """The bands, all [m, *batch] and with equally many axes, which broadcast with `like`."""
    axis = system_axis(op, "the vector", like.dim(), dim)
    shape = like.shape
    full = [band for band in bands if isinstance(band, Tensor) and band.shape == shape]
    if len(full) == len(bands) and shape[axis] == m:
        return [band.movedim(axis, 0) for band in full] if axis else full
    ndim = max(like.dim(), *(band.dim() if isinstance(band, Tensor) else 0 for band in bands))
    batch = [1] * (ndim - like.dim()) + [n for a, n in enumerate(like.shape) if a != axis]
    result = []
    for index, given in enumerate(bands):
        offset, name = index - len(bands) // 2, f"bands[{index}]"
        if not isinstance(given, Tensor) or given.dim() == 0:
            result.append(as_scalar(op, name, given, like).expand(m, *(1,) * (ndim - 1)))
            continue
        check_ndim(op, name, given, like, dim)
        band = systems_first(given, axis if given.dim() == like.dim() else given.dim() - 1, ndim)
        for a, size in enumerate(band.shape[1:]):
            if size != 1 and batch[a] != 1 and size != batch[a]:
                raise ValueError(
                    f"{op}: {name} has shape {list(given.shape)}; its axes other than dim must "
                    f"broadcast with the other arguments', {batch}"
                )
            batch[a] = batch[a] if size == 1 else size
        result.append(_with_m_rows(op, name, band, offset, m, periodic))
    return result


def keeping_bands_exact(
    bands: list[Band], like: Tensor, m: int, periodic: bool
) -> tuple[list[Band], Tensor]:
    """Widens a half-precision call that would round numbers, or sums of slots that coincide."""
    if like.dtype not in HALF_TYPES:
        return bands, like
    dtypes = [band.dtype for band in bands if isinstance(band, Tensor) and band.dim() > 0]
    is_exact = len(dtypes) == len(bands) and not (periodic and m < len(bands))
    if is_exact or any(dtype != like.dtype for dtype in dtypes):
        return bands, like
    return [cast(band, torch.float32) for band in bands], like.float()


def checked_operands(
    op: str, name: str, bands: list[Band], vector: Tensor, dim: int, periodic: bool
) -> tuple[list[Tensor], Tensor]:
    m = vector.shape[system_axis(op, name, vector.dim(), dim)]
    given, vector = keeping_bands_exact(bands, vector, m, periodic)
    matrix = normalise(op, given, vector, m, dim, periodic)
    if periodic or len(matrix) == 1:
        check_kinds(op, matrix, vector, name)
    return matrix, vector


def infer_size(op: str, bands: Sequence[Band], dim: int, periodic: bool) -> tuple[Tensor, int]:
    """The band with the most axes, and m, for a matrix that comes without a vector."""
    middle = len(bands) // 2
    tensors = {j: b for j, b in enumerate(bands, -middle) if isinstance(b, Tensor) and b.dim() > 0}
    if not tensors:
        raise ValueError(f"{op}: no band tells the size; give the diagonal as d.expand(m)")
    widest = next(iter(tensors.values()))
    for band in tensors.values():
        widest = band if band.dim() > widest.dim() else widest
    if widest.dim() > 1:
        system_axis(op, "the widest band", widest.dim(), dim)
    lengths = {
        offset: band.shape[dim if band.dim() == widest.dim() > 1 else -1]
        for offset, band in tensors.items()
    }
    telling = {offset: length for offset, length in lengths.items() if length != 1}
    if 0 in telling or (0 in lengths and not any(telling.values())):
        return widest, lengths[0]

    telling = telling or lengths
    first, length = next(iter(telling.items()))
    candidates = [length] if periodic else [length, length + abs(first)]
    fitting = [m for m in candidates if all(n in (m, m - abs(j)) for j, n in telling.items())]
    if len(fitting) > 1:
        raise ValueError(
            f"{op}: the bands fit both m = {fitting[0]} and m = {fitting[1]}; give the diagonal "
            "with all m entries, as d.expand(m)"
        )
    return widest, (fitting or candidates)[0]
