"""Dense references and test systems. A system is the five bands and b, each [m, *batch]."""

import torch
from support import ops, uniform, wide

gpsv = ops.gpsv_interleaved_batch


def dominant(m, *batch, dtype=torch.float32):
    system = [uniform(m, *batch, dtype=dtype) for _ in range(6)]
    system[2] += 7
    return system


def random_bands(k, m, *batch, dtype=torch.float32):
    """Well-conditioned, even where they wrap around, and with diagonals of both signs."""
    bands = [uniform(m, *batch, dtype=dtype) for _ in range(2 * k + 1)]
    bands[k] += (3 * k + 2) * (2 * torch.randint(2, (m, *batch)) - 1)
    return bands


def dense(bands, transpose=False, periodic=False):
    """[*batch, m, m]. Differentiable and, unless periodic, blind to the slots outside the matrix."""
    m, middle = len(bands[0]), len(bands) // 2
    matrix = sum(
        band.movedim(0, -1).diag_embed().roll(offset, -1)
        if periodic
        else band[max(-offset, 0) : m - max(offset, 0)].movedim(0, -1).diag_embed(offset)
        for offset, band in enumerate(bands, -middle)
        if periodic or abs(offset) < m
    )
    return matrix.mT if transpose else matrix


def bands_of(matrix, k=2):
    """The bands of one matrix, each [m, 1]."""
    matrix = torch.as_tensor(matrix)
    padded = torch.nn.functional.pad(matrix, (k, k))
    return [padded.diagonal(j)[: len(matrix), None].clone() for j in range(2 * k + 1)]


def dense_solve(*system, transpose=False):
    """By the inverse, since torch's own solve has a wrong second forward derivative."""
    *bands, b = torch.broadcast_tensors(*map(wide, system))
    return (dense(bands, transpose).inverse() @ b.movedim(0, -1)[..., None])[..., 0].movedim(-1, 0)


def multiply(bands, x, transpose=False):
    """A @ x in double precision, for sizes where the dense matrix would not fit."""
    x, m = wide(x), len(x)
    y = torch.zeros(torch.broadcast_shapes(x.shape, *(band.shape for band in bands)), dtype=x.dtype)
    for offset, band in enumerate(bands, -(len(bands) // 2)):
        rows = torch.arange(m)[max(-offset, 0) : max(m - max(offset, 0), 0)]
        source, target = (rows, rows + offset) if transpose else (rows + offset, rows)
        y[target] += wide(band)[rows] * x[source]
    return y


def backward_error(system, x, transpose=False):
    """Componentwise: the relative change of each entry that would make x exact."""
    *bands, b = map(wide, system)
    residual = (b - multiply(bands, x, transpose)).abs()
    size = b.abs() + multiply([band.abs() for band in bands], wide(x).abs(), transpose)
    return (residual / size.clamp_min(1e-300)).max().item()
