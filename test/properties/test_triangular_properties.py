from functools import partial

from checking import Comparison
from drawing import for_drawn_cases
from support import ops
from triangular_reference import FLAGS, reference, triangle, used

import torch_sparse_ascend as tsa


def check(draw, name):
    variant, batch, m, n = draw.flags(*FLAGS), draw.batch(), draw.size(), draw.size(70)
    if draw.is_large:
        batch, m, n = batch[:1], draw.randint(48, 300), draw.choice([1, draw.size(100)])
    a = triangle(*draw.within(batch), m, dtype=draw.dtype, **variant)
    a = draw.expanded(a, range(a.dim() - 2))
    own = (m, n) if variant["left"] else (n, m)
    b = draw.tensor(m) if draw.chance(0.15) else draw.tensor(*draw.within(batch), *own)
    function, exact = getattr(draw.choice([tsa, ops]), name), partial(reference, name, **variant)
    alpha = [draw.tensor()] if function is getattr(tsa, name) and draw.chance() else []
    number = draw.number() or 0.5

    def reach(a, b, alpha=None):
        in_a = (a.isnan() & used(m, **variant)).flatten(-2).any(-1)
        in_b = b.isnan().any(-2 if variant["left"] and b.dim() > 1 else -1, keepdim=True)
        in_a = in_a[(..., *(None,) * min(b.dim(), 2))]
        return in_a | in_b.expand(b.shape) | (alpha is not None and alpha.isnan())

    Comparison(
        draw,
        lambda a, b, alpha=number: function(a, b, alpha=alpha, **variant),
        lambda a, b, alpha=number: exact(a, b, alpha=alpha),
        [a, b, *alpha],
        reach=reach,
        linear=(1,),
    ).check()


@for_drawn_cases
def test_triangular_products_match_dense(draw):
    check(draw, "trmm")


@for_drawn_cases
def test_triangular_solves_match_dense(draw):
    check(draw, "triangular_solve")
