import math

import pytest
import scipy.sparse
import torch
from checking import Comparison, assert_near
from drawing import HALVES, for_drawn_cases
from entries import Entries, drawn_entries, summed
from support import ops, wide

import torch_sparse_ascend as tsa

LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc]


def product_case(draw):
    """The entries, a batch shape and a number of columns."""
    if draw.is_large:
        size = draw.randint(300, 3000), draw.choice([draw.size(3000), 2000, 70_000])
        return drawn_entries(draw, *size), draw.batch(2)[:1], draw.size(20 if size[1] < 5000 else 2)
    return drawn_entries(draw, draw.size(70), draw.size(70), 400), draw.batch(), draw.size(150)


def ulps_for(entries):
    """Rounding errors grow with the longest sum."""
    return 60 + entries.nnz // 20


@for_drawn_cases
def test_scaled_products_match_dense(draw):
    (entries, batch, n), name = product_case(draw), draw.choice(["spmv", "spmm"])
    entries, own = entries.by_rows(), [] if name == "spmv" else [n]
    options = {"alpha": draw.number(), "beta": draw.number(), "transpose": draw.chance()}
    options["out_dtype"] = torch.float32 if draw.dtype in HALVES and draw.chance(0.3) else None
    used = entries.T if options["transpose"] else entries
    inputs = [draw.tensor(*draw.within(batch), entries.nnz)]
    inputs.append(draw.tensor(*draw.within(batch), used.size[1], *own))
    if draw.chance():
        y = draw.tensor(*draw.within(batch), used.size[0], *own)
        y = y.to(options["out_dtype"] or draw.dtype)
        inputs.append(y * math.nan if options["beta"] == 0 else y)
    crow, col = entries.csr(draw)
    A = entries.matrix(draw) if draw.chance() else None

    def product(values, *operands):
        if A is None:
            return getattr(ops, name)(crow, col, values, entries.size, *operands, **options)
        return getattr(tsa, name)(A.with_values(values), *operands, **options)

    def reference(values, x, y=None):
        out = used.times(values, x) if own else used.times(values, x[..., None])[..., 0]
        if y is None:
            return options["alpha"] * out
        is_used = torch.tensor(options["beta"] != 0)
        return options["alpha"] * out + options["beta"] * y.where(is_used, 0)

    Comparison(
        draw,
        product,
        reference,
        inputs,
        linear=range(1, len(inputs)),
        ulps=ulps_for(entries),
        dtype=options["out_dtype"],
    ).check()


@for_drawn_cases
def test_tensors_as_scalars_and_matrices_match_dense(draw):
    (entries, batch, n), transpose = product_case(draw), draw.chance()
    entries, layout = entries.coalesced()[0], draw.choice(LAYOUTS[:3])
    used, values = entries.T if transpose else entries, draw.tensor(entries.nnz)
    A = entries.matrix(draw).with_values(values).to_torch(layout)
    matrix = tsa.SparseMatrix(A)

    def product(x, y, alpha, beta):
        is_taken = layout == torch.sparse_csr and not torch._C._are_functorch_transforms_active()
        return tsa.spmm(
            A if is_taken else matrix, x, y, alpha=alpha, beta=beta, transpose=transpose
        )

    x, y = (draw.tensor(*draw.within(batch), size, n) for size in used.size[::-1])
    Comparison(
        draw,
        product,
        lambda x, y, alpha, beta: alpha * used.times(wide(values), x) + beta * y,
        [x, y, draw.tensor(), draw.tensor()],
        linear=(0, 1),
        ulps=ulps_for(entries),
    ).check()


@for_drawn_cases
def test_matrix_products_match_dense(draw):
    (entries, batch, n), is_packed = product_case(draw), draw.chance()
    A, side = entries.matrix(draw), draw.choice(["A", "A", "T", "H", "left"])
    used = entries if side == "A" else entries.T
    values = draw.tensor(*([] if is_packed else draw.within(batch)), entries.nnz)
    is_vector = draw.chance(0.6 if is_packed else 0.3)
    x = (
        draw.tensor(used.size[1])
        if is_vector
        else draw.tensor(*draw.within(batch), used.size[1], n)
    )

    def product(values, x):
        B = A.with_values(values)
        B = B.packed() if is_packed and not torch._C._are_functorch_transforms_active() else B
        if side == "left":
            return x @ B
        return (B if side == "A" else getattr(B, side)) @ x

    def reference(values, x):
        values = values.conj() if side == "H" else values
        if x.dim() == 1:
            return used.times(values, x[:, None])[..., 0]
        return used.times(values, x.mT).mT if side == "left" else used.times(values, x)

    x = x.mT if side == "left" and not is_vector else x
    Comparison(draw, product, reference, [values, x], ulps=ulps_for(entries)).check()


@for_drawn_cases
def test_samples_match_dense(draw):
    entries, batch, depth = product_case(draw)
    if draw.chance():
        sample, pattern = tsa.sddmm, [entries.matrix(draw)]
    else:
        entries = entries.by_rows()
        sample, pattern = ops.sddmm, entries.csr(draw)
    a = draw.tensor(*draw.within(batch), entries.size[0], depth)
    b = draw.tensor(*draw.within(batch), depth, entries.size[1])
    Comparison(
        draw,
        lambda a, b: sample(*pattern, a, b),
        lambda a, b: (a[..., entries.row, :] * b.mT[..., entries.col, :]).sum(-1),
        [a, b],
        ulps=ulps_for(entries),
    ).check()


@for_drawn_cases
def test_integers_wrap_around_and_match_dense(draw):
    m, n = draw.size(), draw.size(70)
    first, second = (drawn_entries(draw, m, m, 200) for _ in range(2))
    a, b, x = (
        draw.view(torch.randint(-(2**31), 2**31, shape, dtype=torch.int32))
        for shape in ((first.nnz,), (second.nnz,), (m, n))
    )
    A, B = first.matrix(draw).with_values(a), second.matrix(draw).with_values(b)
    A = A.packed() if draw.chance(0.3) else A
    left, right, c = first.dense(a.long()), second.dense(b.long()), draw.randint(-9, 9)
    assert torch.equal(tsa.spmm(A, x, x, alpha=c, beta=3), (c * left @ x.long() + 3 * x).int())
    assert torch.equal((A @ B - c * A).to_dense(), (left @ right - c * left).int())


@for_drawn_cases
def test_conversions_match_dense(draw):
    block = draw.randint(1, 3), draw.randint(1, 3)
    entries = drawn_entries(draw, block[0] * draw.size(9), block[1] * draw.size(9))
    A, layout = entries.matrix(draw), draw.choice(LAYOUTS)
    options = {"blocksize": block} if layout in LAYOUTS[3:] else {}
    values = draw.view(draw.tensor(entries.nnz))
    expected = entries.dense(wide(values))

    tensor = A.with_values(values).to_torch(layout, **options)
    assert tensor.layout == layout
    assert_near(tensor.to_dense(), expected)
    assert_near(tsa.SparseMatrix(tensor).to_dense(), expected)
    assert_near(tsa.SparseMatrix(draw.view(tensor.to_dense())).T.to_dense(), expected.T)
    source = scipy.sparse.coo_array(expected.numpy())
    source = source.tobsr(block) if options else source.asformat(draw.choice(["coo", "csr", "csc"]))
    assert torch.equal(tsa.SparseMatrix(source).to_dense(), expected)

    distinct, inverse = entries.coalesced()
    distinct.assert_are_those_of(A.coalesce())
    function, reference = draw.choice(
        [
            (lambda v: A.with_values(v).to_dense(), entries.dense),
            (
                lambda v: A.with_values(v).coalesce().values,
                lambda v: summed(v, inverse, distinct.nnz),
            ),
        ]
    )
    Comparison(draw, function, reference, [draw.tensor(*draw.batch(), entries.nnz)]).check()


def spoiled(draw, indices, limit):
    indices, info = indices.clone(), torch.iinfo(indices.dtype)
    if len(indices) == 0 or draw.chance(0.15):
        return draw.choice([indices[:-1], torch.cat([indices, indices.new_zeros(1)])])
    for _ in range(draw.choice([1, 1, 3])):
        wild = [-1, limit, limit + 1, info.min, info.max, info.max // 2 + 1, draw.randint(0, limit)]
        indices[draw.choice([0, -1, draw.randrange(len(indices))])] = draw.choice(wild)
    return indices


@for_drawn_cases
def test_malformed_patterns_are_refused_and_others_match_dense(draw):
    entries, batch, n = product_case(draw)
    (crow, col), (rows, columns), nnz = entries.by_rows().csr(draw), entries.size, entries.nnz
    fault = draw.choice(["crow", "crow", "col", "col", "values"])
    crow = spoiled(draw, crow, nnz) if fault == "crow" else crow
    col = spoiled(draw, col, columns) if fault == "col" else col
    values = draw.tensor(draw.choice([nnz // 2, nnz + 1]) if fault == "values" else nnz)
    x, left = draw.tensor(*batch, columns, n), draw.tensor(*batch, rows, n)
    starts = crow.tolist()
    is_valid = (
        (len(starts), starts[:1], starts[-1:], len(values)) == (rows + 1, [0], [len(col)], len(col))
        and starts == sorted(starts)
        and bool(((col >= 0) & (col < columns)).all())
    )

    def unchecked(layout):
        step = 1 if layout in (torch.sparse_csr, torch.sparse_bsr) else -1
        stored = values[:, None, None] if layout in LAYOUTS[3:] else values
        size, options = entries.size[::step], {"layout": layout, "check_invariants": False}
        A = tsa.SparseMatrix(torch.sparse_compressed_tensor(crow, col, stored, size, **options))
        return A if step == 1 else A.T

    way = draw.choice(["spmm", "transposed", "sddmm", "from_csr", *LAYOUTS[1:]])
    way = "spmm" if way == "sddmm" and len(values) != len(col) else way

    def run():
        if way == "sddmm":
            return ops.sddmm(crow, col, left, x.mT)
        if way in ("spmm", "transposed"):
            operand, transpose = (x, False) if way == "spmm" else (left, True)
            return ops.spmm(crow, col, values, entries.size, operand, transpose=transpose)
        if way == "from_csr":
            return tsa.SparseMatrix.from_csr(crow, col, values, entries.size)
        return unchecked(way)

    if not is_valid:
        with pytest.raises(ValueError):
            run()
        return
    given = Entries(torch.repeat_interleave(crow.diff().long()), col.long(), entries.size)
    if way == "sddmm":
        expected = (wide(left)[..., given.row, :] * wide(x)[..., given.col, :]).sum(-1)
    else:
        used, operand = (given.T, left) if way == "transposed" else (given, x)
        expected = used.times(wide(values), wide(operand))
    out = run()
    assert_near(out if isinstance(out, torch.Tensor) else out @ x, expected, ulps_for(entries))
