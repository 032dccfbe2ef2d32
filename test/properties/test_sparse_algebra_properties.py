import math

import pytest
import torch
from checking import Comparison
from drawing import for_drawn_cases
from entries import Entries, drawn_entries, reordered, summed

import torch_sparse_ascend as tsa


@for_drawn_cases
def test_sparse_solves_match_dense(draw):
    m, batch, n = draw.size(), draw.batch(), draw.size(150)
    if draw.is_large:
        m, batch = (2100, []) if draw.chance(0.03) else (draw.randint(100, 300), batch[:1])
    upper, unit, is_planned = draw.chance(), draw.chance(), draw.chance()
    entries, diagonal = drawn_entries(draw, m, m), Entries(torch.arange(m), torch.arange(m), (m, m))
    entries = reordered(
        draw, entries if draw.chance(0.5 if unit else 0.05) else entries.joined(diagonal)
    )
    A, options = entries.matrix(draw), {"upper": upper, "unitriangular": unit}
    is_pivot = (entries.row == entries.col) & (not unit)
    if missing := sorted(set(range(0 if unit else m)) - set(entries.row[is_pivot].tolist())):
        with pytest.raises(ValueError, match=f"row {missing[0]} stores no diagonal"):
            tsa.SolvePlan(A, **options)
        return

    is_used = is_pivot | (entries.col > entries.row if upper else entries.col < entries.row)
    lengths = entries.row.bincount(minlength=m)[entries.row]
    values = draw.tensor(*draw.within(batch), entries.nnz) / (2 * lengths) + 2 * is_pivot
    values = draw.expanded(values.masked_fill(~is_used, math.nan), range(values.dim() - 1))
    is_vector, transpose = draw.chance(0.3), is_planned and draw.chance()
    b = draw.tensor(m) if is_vector else draw.tensor(*draw.within(batch), m, n)
    plan = tsa.SolvePlan(A, **options) if is_planned else None
    used = (entries.T if transpose else entries).take(is_used)

    def solve(values, b):
        if is_planned:
            return plan(values, b, transpose=transpose)
        return A.with_values(values).solve_triangular(b, **options)

    def reference(values, b):
        matrix = used.dense(values[..., is_used]) + unit * torch.eye(m)
        columns = b[:, None] if b.dim() == 1 else b
        x = torch.linalg.solve_triangular(matrix, columns, upper=upper != transpose)
        return x[..., 0] if b.dim() == 1 else x

    def reach(values, b):
        in_rows = summed(values[..., is_used], used.row, m).isnan()[..., None]
        reached = in_rows | (b[:, None] if is_vector else b).isnan()
        while not torch.equal(
            further := reached | (used.times(torch.ones(1), reached) > 0), reached
        ):
            reached = further
        return reached[..., 0] if is_vector else reached

    Comparison(draw, solve, reference, [values, b], reach=reach).check()


def check_arithmetic(draw, operands, result, combine, reference, **options):
    """`combine` takes two matrices, and `result` is the pattern that it must give."""
    A, B = (entries.matrix(draw) for entries in operands)
    result.assert_are_those_of(combine(A, B))
    batch = draw.batch()[: 1 if draw.is_large else 2]
    inputs = [draw.tensor(*draw.within(batch), entries.nnz) for entries in operands]

    def function(a, b):
        return combine(A.with_values(a), B.with_values(b)).values

    Comparison(draw, function, reference, inputs, **options).check()


@for_drawn_cases
def test_sparse_sums_match_dense(draw):
    size = [draw.randint(500, 3000) if draw.is_large else draw.size() for _ in range(2)]
    first = drawn_entries(draw, *size)
    # Equal rows, and one pattern within the other, have shorter ways.
    part = reordered(draw, first.take(torch.rand(first.nnz) < draw.choice([0.5, 0.98, 1])))
    first, second = draw.sample([first, part if draw.chance() else drawn_entries(draw, *size)], 2)
    result, places = first.joined(second).coalesced()
    way = draw.choice(["+", "-", "plan"])

    def combine(A, B):
        if way == "plan":
            return tsa.SumPlan(A, B)(A.values, B.values)
        return A + B if way == "+" else A - B

    def reference(a, b):
        a, b = (
            summed(a, places[: first.nnz], result.nnz),
            summed(b, places[first.nnz :], result.nnz),
        )
        return a - b if way == "-" else a + b

    check_arithmetic(draw, (first, second), result, combine, reference, linear=(0, 1))


@for_drawn_cases
def test_products_of_sparse_matrices_match_dense(draw):
    m, k, n = (draw.randint(100, 400) if draw.is_large else draw.size() for _ in range(3))
    most = 2000 if draw.is_large else 150
    first, second = drawn_entries(draw, m, k, most), drawn_entries(draw, k, n, most)
    p, q = (first.col[:, None] == second.row).nonzero().unbind(1)
    result, places = Entries(first.row[p], second.col[q], (m, n)).coalesced()
    is_planned = draw.chance()
    check_arithmetic(
        draw,
        (first, second),
        result,
        lambda A, B: tsa.ProductPlan(A, B)(A.values, B.values) if is_planned else A @ B,
        lambda a, b: summed(a[..., p] * b[..., q], places, result.nnz),
    )


@for_drawn_cases
def test_multiples_match_dense(draw):
    entries = drawn_entries(draw, draw.size(), draw.size())
    A, (result, places) = entries.matrix(draw), entries.coalesced()
    scale = draw.choice(
        [lambda A, c: c * A, lambda A, c: A * c, lambda A, c: A / c, lambda A, c: -A]
    )
    number = draw.number() or 3
    result.assert_are_those_of(scale(A, 2))
    Comparison(
        draw,
        lambda values, c=number: scale(A.with_values(values), c).values,
        lambda values, c=number: scale(summed(values, places, result.nnz), c),
        [draw.tensor(*draw.batch(), entries.nnz), draw.tensor() + 2][: draw.randint(1, 2)],
        poisons=(math.nan,),
        linear=(0,),
    ).check()
