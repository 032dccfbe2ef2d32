"""Derivative, vmap and autocast rules of the sparse ops.

For out = A x: grad x = A^H g, and grad values = g x^H at the pattern.
For out = a b at the pattern, with G the matrix of g: grad a = G b^H, and grad b = a^H G.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._autocast import HALF_TYPES, cast, follow_region, register_autocast
from ._autograd import MaybeTensors, add_all, bilinear_tangent, conjugated, register_derivatives
from ._batching import (
    fold_shared_axes,
    map_over_first_axis,
    map_sparse_operator,
    refuse_mapped_pattern,
)
from ._native import library, ops
from ._sparse_entries import to_entry_order
from ._versions import Op

_spmv, _spmm, _sddmm = ops.spmv.default, ops.spmm.default, ops.sddmm.default
_planned = ops._planned_spmm.default


def _value_gradient(
    crow: Tensor, col: Tensor, values: Tensor, left: Tensor, right: Tensor, are_vectors: bool
) -> Tensor:
    if left.dim() == right.dim() == 1:
        left, right = left.unsqueeze(1), right.unsqueeze(0)
    else:
        left, right = (t.unsqueeze(-1) if are_vectors else t for t in (left, right))
        left, right = fold_shared_axes(values.shape[:-1], left, right)
        right = right.mT
    gradient: Tensor = _sddmm(crow, col, left, right)
    return gradient


class _ProductDerivatives:
    op = _spmm

    def __init__(
        self,
        *args: Any,
        alpha: complex = 1,
        beta: complex = 1,
        transpose: bool = False,
        out_dtype: torch.dtype | None = None,
    ) -> None:
        self.size, self.alpha, self.beta, self.transpose = args[3], alpha, beta, transpose

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        self.shape, self.dtype = output.shape, output.dtype
        return (*args[:3], args[4])

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        crow, col, values, x = saved
        grads: list[Tensor | None] = [None] * len(needed)
        if values.dtype in HALF_TYPES and (grad.dtype != values.dtype or self.alpha != 1):
            # Autograd rounds the results to the inputs' dtype.
            values, x, grad = values.float(), x.float(), grad.float()
        if needed[5:] == (True,):
            grads[5] = torch.zeros_like(grad) if self.beta == 0 else grad * self.beta.conjugate()
        if self.alpha != 1:
            grad = grad * self.alpha.conjugate()
        if needed[2]:
            left, right = (x.conj(), grad) if self.transpose else (grad, x.conj())
            grads[2] = _value_gradient(crow, col, values, left, right, self.op is _spmv)
        if needed[4]:
            transpose = not self.transpose
            grads[4] = self.op(crow, col, conjugated(values), self.size, grad, transpose=transpose)
        return grads

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        crow, col, values, x = saved
        wide = torch.promote_types(self.dtype, torch.float32)
        options = {"alpha": self.alpha, "transpose": self.transpose, "out_dtype": wide}
        terms = [
            self.op(crow, col, left, self.size, right, **options)
            for left, right in ((tangents[2], x), (values, tangents[4]))
            if left is not None and right is not None
        ]
        for dy in tangents[5:]:
            if dy is not None:
                terms.append(torch.zeros_like(dy) if self.beta == 0 else dy.to(wide) * self.beta)
        return add_all(terms).to(self.dtype).expand(self.shape).contiguous()


class _VectorProductDerivatives(_ProductDerivatives):
    op = _spmv


class _PlannedDerivatives:
    """The plan is (crow, col, order, packed) of the matrix, then the same of its transpose."""

    def __init__(self, *args: Any) -> None:
        pass

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        self.dtype = output.dtype
        return args[:10]

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        values, x, crow, col, order, packed, crow_t, col_t, order_t, packed_t = saved
        if grad.dtype != values.dtype:
            values, x, packed, packed_t = values.float(), x.float(), None, None
        grad_values = grad_x = None
        are_vectors = x.dim() == 1
        if needed[0] and order is not None and order_t is None:
            grad_values = _value_gradient(crow_t, col_t, values, x.conj(), grad, are_vectors)
        elif needed[0]:
            grad_values = _value_gradient(crow, col, values, grad, x.conj(), are_vectors)
            grad_values = to_entry_order(grad_values, order)
        if needed[1]:
            plan = (crow_t, col_t, order_t, packed_t, crow, col, order, packed)
            if are_vectors and grad.dim() > 1:
                grad_x = _planned(values, grad.conj().unsqueeze(-1), *plan).squeeze(-1)
            else:
                grad_x = _planned(values, grad.conj(), *plan)
            grad_x = conjugated(grad_x)
        return grad_values, grad_x

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        values, x, *plan = saved
        wide = torch.promote_types(self.dtype, torch.float32)
        terms = []
        if tangents[0] is not None:
            terms.append(_planned(tangents[0], x, *_unpacked(plan), wide))
        if tangents[1] is not None:
            terms.append(_planned(values, tangents[1], *plan, wide))
        return add_all(terms).to(self.dtype)


def _unpacked(plan: Sequence[Any]) -> list[Any]:
    """The plan for other values than those that were packed."""
    return [None if index in (3, 7) else item for index, item in enumerate(plan)]


class _SampleDerivatives:
    def __init__(self, *args: Any) -> None:
        pass

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        crow, col, a, b = saved
        times = partial(_spmm, crow, col, grad, (a.shape[-2], b.shape[-1]))
        grad_a = times(b.mH) if needed[2] else None
        grad_b = times(a.conj(), transpose=True).mT if needed[3] else None
        return None, None, grad_a, grad_b

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        return bilinear_tangent(partial(_sddmm, *saved[:2]), saved[2:], tangents[2:])


def _map_product(op: Op, _: Any, axes: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    refuse_mapped_pattern(axes[:2])
    crow, col, values, size, x, y = (*args, None)[:6]
    own = 1 if op is _spmv else 2
    values, x, y = map_over_first_axis(
        (values, axes[2], 1), (x, axes[4], own), (y, (*axes, None)[5], own)
    )
    return op(crow, col, values, size, x, y, **kwargs), 0


def _map_planned(_: Any, axes: Sequence[Any], values: Tensor, x: Tensor, *plan: Any) -> Any:
    return map_sparse_operator(
        _planned, axes, values, x, *(plan if axes[0] is None else _unpacked(plan))
    )


def _map_sample(
    _: Any, axes: Sequence[Any], crow: Tensor, col: Tensor, a: Tensor, b: Tensor
) -> Any:
    refuse_mapped_pattern(axes[:2])
    return _sddmm(crow, col, *map_over_first_axis((a, axes[2], 2), (b, axes[3], 2))), 0


def _cast_product(op: Op, region: torch.dtype, /, *args: Any, **kwargs: Any) -> Any:
    y = [cast(argument, kwargs.get("out_dtype") or region) for argument in args[5:]]
    return op(*(cast(argument, region) for argument in args[:5]), *y, **kwargs)


def _cast_planned(op: Op, region: torch.dtype, values: Tensor, x: Tensor, *plan: Any) -> Any:
    rounded = cast(values, region)
    return op(rounded, cast(x, region), *(plan if rounded is values else _unpacked(plan)))


for _op, _formulas, _vmap_rule, _autocast_rule in (
    (_spmv, _VectorProductDerivatives, partial(_map_product, _spmv), _cast_product),
    (_spmm, _ProductDerivatives, partial(_map_product, _spmm), _cast_product),
    (_sddmm, _SampleDerivatives, _map_sample, follow_region),
    (_planned, _PlannedDerivatives, _map_planned, _cast_planned),
):
    register_derivatives(_op, _formulas)
    torch.library.register_vmap(_op, _vmap_rule, lib=library)
    register_autocast(_op, _autocast_rule)
