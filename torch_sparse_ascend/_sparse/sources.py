"""Takes the matrices of torch, SciPy and NumPy apart, into a pattern and values."""

from typing import Any

import torch
from torch import Tensor

from .._core.axes import gathered
from .._core.modes import outside_inference_mode
from .._core.torch_private import coo_indices, coo_values
from .construction import pattern_from_coo, pattern_from_csr
from .layouts import BLOCK_LAYOUTS, compressed_tensor
from .pattern import Pattern


class _StoredValues(torch.autograd.Function):
    """The stored values of a sparse tensor, sharing their memory.

    `source.values()` is a view of a sparse tensor, which a compiled function cannot take, and does
    not exist for an uncoalesced one.
    """

    @staticmethod
    def forward(source: Tensor) -> Tensor:
        return stored_values(source).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.source = inputs[0].detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        source = ctx.source
        if not source.is_sparse:
            gradient = compressed_tensor(
                compressed_indices(source), grad, source.shape, source.layout
            )
            # CSR and COO are the only sparse layouts that autograd can accumulate.
            return gradient if source.layout == torch.sparse_csr else gradient.to_sparse_coo()
        # Repeats of an entry each get its whole gradient, and torch will add them up.
        row, col = indices = coo_indices(source)
        _, entry, repeats = (row * source.shape[1] + col).unique(
            return_inverse=True, return_counts=True
        )
        shares = grad / repeats[entry]
        return torch.sparse_coo_tensor(
            indices, shares, source.shape, device=grad.device, check_invariants=False
        )


def stored_values(source: Tensor) -> Tensor:
    plain = source.detach()
    return coo_values(plain) if plain.is_sparse else plain.values()


def compressed_indices(source: Tensor) -> tuple[Tensor, Tensor]:
    if source.layout in (torch.sparse_csr, torch.sparse_bsr):
        return source.crow_indices(), source.col_indices()
    return source.ccol_indices(), source.row_indices()


def index_arrays(source: Tensor) -> tuple[Tensor, ...]:
    return (coo_indices(source),) if source.is_sparse else compressed_indices(source)


def check_matrix(name: str, source: Tensor) -> None:
    if source.layout != torch.strided and source.dense_dim():
        raise ValueError(f"{name}: the matrix is hybrid; each of its entries must be one number")
    if source.dim() != 2:
        kind = "is batched, with" if source.dim() > 2 else "has"
        raise ValueError(f"{name}: the matrix {kind} shape {list(source.shape)}; it must be 2-D")


@outside_inference_mode()
def _from_torch(source: Tensor) -> tuple[Pattern, Tensor]:
    check_matrix("SparseMatrix", source)
    rows, columns = source.shape
    if source.layout == torch.strided:
        # `nonzero` alone would scan a huge expanded tensor for hours. Its mask fails to allocate.
        row, col = source.detach().ne(0).nonzero().unbind(1)
        return pattern_from_coo(row, col, (rows, columns)), source[row, col]
    if source.layout == torch.sparse_coo:
        row, col = coo_indices(source)
        pattern = pattern_from_coo(row, col, (rows, columns))
    elif source.layout == torch.sparse_csr:
        pattern = pattern_from_csr(*compressed_indices(source), (rows, columns))
    elif source.layout == torch.sparse_csc:
        pattern = pattern_from_csr(*compressed_indices(source), (columns, rows)).transposed()
    elif source.layout in BLOCK_LAYOUTS:
        values, by_columns = _StoredValues.apply(source), source.layout == torch.sparse_bsc
        return _from_blocks(*compressed_indices(source), values, (rows, columns), by_columns)
    else:
        raise NotImplementedError(
            f"SparseMatrix: the matrix has layout {source.layout}; convert it with to_dense()"
        )
    return pattern, _StoredValues.apply(source)


def _from_blocks(
    compressed: Tensor, plain: Tensor, blocks: Tensor, size: tuple[int, int], by_columns: bool
) -> tuple[Pattern, Tensor]:
    """Keeps every entry of each block, zeros too, in row-major order."""
    count, height, width = blocks.shape
    if (count,) != plain.shape or not height * width or size[0] % height or size[1] % width:
        raise ValueError(
            f"SparseMatrix: the blocks have shape {list(blocks.shape)}; there must be "
            f"{plain.numel()}, one per index, of a size that divides the shape, {list(size)}"
        )
    grid, step = (size[0] // height, size[1] // width), -1 if by_columns else 1
    lines = pattern_from_csr(compressed, plain, grid[::step]).rows.to("cpu")
    block_row, block_col = (
        t[:, None, None] for t in (lines.entry_rows(), lines.col.long())[::step]
    )
    row, col = (
        block_row * height + torch.arange(height, device="cpu")[:, None],
        block_col * width + torch.arange(width, device="cpu"),
    )
    places, order = (row * size[1] + col).flatten().sort(stable=True)
    row, col, order = (t.to(blocks.device) for t in (places // size[1], places % size[1], order))
    return pattern_from_coo(row, col, size), blocks.flatten().index_select(0, order)


def from_array(array: Any) -> Tensor:
    """A copy on the CPU, since SciPy reorders its arrays during calls that only seem to read."""
    if hasattr(array, "mask"):
        raise TypeError("SparseMatrix: source is a masked array; pass source.filled(0)")
    # torch has hardly any ops for the wider unsigned types.
    widened = {"uint16": "int64", "uint32": "int64", "uint64": "float64"}
    try:
        dtype = widened.get(array.dtype.name) or array.dtype.newbyteorder("=")
        return torch.from_numpy(array.astype(dtype, order="C"))
    except TypeError:
        raise TypeError(
            f"SparseMatrix: source has dtype {array.dtype}, which torch lacks; pass "
            "source.astype(float)"
        ) from None


def _borrowed(array: Any) -> Tensor:
    """Copies only what torch cannot share, such as negative strides or read-only memory."""
    is_usable = array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative
    return torch.from_numpy(array) if is_usable else from_array(array)


@outside_inference_mode()
def _from_scipy(source: Any) -> tuple[Pattern, Tensor]:
    if source.ndim != 2:
        raise ValueError(f"SparseMatrix: the matrix has shape {list(source.shape)}; it must be 2-D")
    if source.format == "bsr":
        crow, col, blocks = map(_borrowed, (source.indptr, source.indices, source.data))
        return _from_blocks(crow, col, blocks, source.shape, by_columns=False)
    if source.format in ("csr", "csc"):
        crow, col = map(_borrowed, (source.indptr, source.indices[: source.nnz]))
        pattern = pattern_from_csr(crow, col, source.shape[:: 1 if source.format == "csr" else -1])
        pattern = pattern if source.format == "csr" else pattern.transposed()
    else:
        source = source.tocoo()
        pattern = pattern_from_coo(_borrowed(source.row), _borrowed(source.col), source.shape)
    return pattern, from_array(source.data[: source.nnz])


def take_apart(source: Any) -> tuple[Pattern, Tensor]:
    if isinstance(source, Tensor):
        return _from_torch(gathered(source))
    if hasattr(source, "tocoo"):
        pattern, values = _from_scipy(source)
    elif hasattr(source, "__array_interface__"):
        pattern, values = _from_torch(from_array(source))
    else:
        raise TypeError(
            f"SparseMatrix: source is a {type(source).__name__}; it must be a torch tensor, a "
            "SciPy sparse matrix or a NumPy array, such as numpy.asarray(source)"
        )
    # As with torch.tensor, what comes from outside torch goes to the default device.
    device = torch.empty(0).device
    with outside_inference_mode():
        return pattern.to(device), values.to(device)
