"""The Whittaker smoother, and the choice of its penalty."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._core.arguments import can_broadcast, check_tensor, check_tensor_or_number, from_numpy
from .._core.axes import needs_split, on_shards
from .._core.dtypes import rounded, solve_dtype, widened
from .bands import as_scalar, check_ndim, system_axis, systems_first
from .smoother_ops import SMOOTHER_AXES, scores_op, smooth_op


def whittaker(
    y: Tensor,
    lam: Tensor | float,
    weights: Tensor | None = None,
    *,
    dim: int = -1,
    order: int = 2,
    positions: Tensor | None = None,
) -> Tensor:
    """Smooths each series along `dim`, and fills its gaps.

    The result `z` minimises `sum(weights * (z - y)^2) + sum(lam * diff(z, order)^2)`. A series with
    fewer than `order` samples gets the polynomial of least degree through them. One with none is
    NaN, and adds nothing to any gradient.

    Args:
        y: Series of `m` points. NaN is a missing value, and a value under weight 0 is ignored.
        lam: The penalty. A number, or a tensor that broadcasts against `y` and has size 1 along
            `dim`, or size `m - order` for a penalty that varies.
        weights: Laid out like `y`, or 1-D along `dim`. The default is 1.
        dim: The axis of `y` along which the series run.
        order: 1, 2 or 3.
        positions: Strictly increasing, and laid out like `y` or 1-D. `diff` then means `order!`
            times the divided difference. They may have any real dtype, and may be on the CPU.

    Returns:
        `z`, in the dtype of `y`. Gradients reach `y`, `lam` and `weights`.

    Raises:
        ValueError: For shapes that do not fit and, on the CPU, for a negative `lam` or weight or
            for positions that do not increase. An accelerator cannot look into a tensor without
            waiting, so there such a series is NaN.

    Example:
        >>> tsa.whittaker(torch.tensor([1.0, 2, torch.nan, 4]), 100.0)
        tensor([1., 2., 3., 4.])
    """
    check_tensor("whittaker", "y", y)
    if needs_split(y, lam, weights, positions):
        options = {"weights": weights, "dim": dim, "order": order, "positions": positions}
        return on_shards("whittaker", whittaker, SMOOTHER_AXES, y=y, lam=lam, **options)
    series = _Series("whittaker", y, dim, order, weights, positions, lam)
    penalty, m = series.given["lam"], series.y.shape[0]
    if series.unit is not None:
        penalty = penalty / series.unit**order / series.unit**order
        penalty = penalty.clamp(max=torch.finfo(series.y.dtype).max / 4).to(series.y.dtype)
    if penalty.shape[0] != 1:
        # The op has a penalty for the difference that ends at each point. Those that reach before
        # the first point come out as 0 whatever they cost.
        first = penalty[:1].detach() if m > order else penalty.new_ones(1, *penalty.shape[1:])
        penalty = torch.cat([first] * order + [penalty]) if m > order else first
    z = smooth_op(series.y, penalty, series.weights, series.spans, order)
    return rounded(series.laid_out(z), solve_dtype(y)).contiguous()


def whittaker_lam(
    y: Tensor,
    weights: Tensor | None = None,
    *,
    dim: int = -1,
    order: int = 2,
    positions: Tensor | None = None,
) -> Tensor:
    """For each series, the `lam` of `whittaker` that minimises generalised cross-validation.

    For `n` samples and `z = H y`, that score is `n * sum(weights * (z - y)^2) / (n - trace(H))^2`.
    `y`, `weights`, `dim`, `order`, `positions` and the errors are those of `whittaker`.

    Returns:
        A tensor laid out like `y`, with size 1 along `dim`. Like an `argmin`, it has no gradient.
        It is float32 or float64 as `y` computes, but with `positions` the widest that the device
        has, since it then grows with their spacing to the power `2 * order`.

    Example:
        >>> y = torch.linspace(0, 6, 200).sin() + 0.1 * torch.randn(3, 200)
        >>> lam = tsa.whittaker_lam(y)
        >>> lam.shape, tsa.whittaker(y, lam).shape
        (torch.Size([3, 1]), torch.Size([3, 200]))
    """
    check_tensor("whittaker_lam", "y", y)
    if needs_split(y, weights, positions):
        options = {"weights": weights, "dim": dim, "order": order, "positions": positions}
        return on_shards("whittaker_lam", whittaker_lam, SMOOTHER_AXES, y=y, **options)
    series = _Series("whittaker_lam", y, dim, order, weights, positions)
    values, m = series.y.detach(), series.y.shape[0]
    if m == 0:
        raise ValueError("whittaker_lam: y has no points along dim; it must have at least one")
    given = values.new_ones(()) if series.weights is None else series.weights.detach()
    spans = None if series.spans is None else series.spans.detach()

    # With the largest weight and the largest value at 1, every score is within float32's range.
    relative = given.where(~values.isnan(), 0)
    heaviest = _largest(relative)
    relative, values = relative / heaviest, values.where(relative != 0, 0)
    values = values / _largest(values)
    # Below the first limit the smoother interpolates, and above the second it fits a polynomial.
    lowest = relative.where(relative > 0, 1).amin(0, keepdim=True).log() + math.log(1e-5)
    if spans is not None:
        lowest = lowest + 2 * order * spans[0].abs().amin(0, keepdim=True).log()
    highest = 2 * order * (values.new_ones(()) * m).log() + math.log(100)

    def score(log_lam: Tensor) -> Tensor:
        scores = scores_op(values, log_lam.exp(), relative, spans, order)
        return scores.where(scores >= 0, math.inf)

    lam = _minimise(score, lowest.clamp(min=math.log(1e-20)), highest).exp() * heaviest
    if series.unit is not None:
        lam = lam * series.unit**order * series.unit**order
    return series.laid_out(lam).contiguous()


def _largest(tensor: Tensor) -> Tensor:
    largest = tensor.abs().amax(0, keepdim=True)
    return largest.where(largest > 0, 1)


def _minimise(score: Callable[[Tensor], Tensor], lowest: Tensor, highest: Tensor) -> Tensor:
    """Searches ever finer grids, whose points run along axis 0, for each series' least score."""

    def grid(start: Tensor, step: Tensor, count: int) -> Tensor:
        steps = torch.arange(count, device=start.device).view(-1, *(1,) * (start.dim() - 1))
        return start + steps * step

    step = (highest - lowest) / 47
    points = grid(lowest, step, 48)
    scores = score(points)
    # A score often has two valleys, and a coarse grid cannot tell which is the deeper.
    padded = torch.cat([scores[:1], scores, scores[-1:]])
    valleys = scores.where((scores <= padded[:-2]) & (scores <= padded[2:]), math.inf)
    best = lowest + valleys.topk(2, 0, largest=False).indices * step
    for _ in range(2):
        points = torch.cat(
            [grid(start, step * 2 / 9, 8) for start in (best - step * 7 / 9).split(1)]
        )
        best, step = points.gather(0, score(points).argmin(0, keepdim=True)), step * 2 / 9
    return best


class _Series:
    """The checked arguments of a call, in the layout of the ops and in the compute dtype.

    Positions are measured in their mean spacing, `unit`, which keeps their powers within range.
    """

    def __init__(
        self,
        op: str,
        y: Tensor,
        dim: int,
        order: int,
        weights: Tensor | None,
        positions: Tensor | None,
        lam: Tensor | float | None = None,
    ) -> None:
        self.op, self.dim, self.like = op, dim, widened(y)
        self.axis = system_axis(op, "y", y.dim(), dim)
        if not y.is_floating_point():
            raise NotImplementedError(
                f"{op}: y has dtype {y.dtype}; it must be real floating point"
            )
        if isinstance(order, (bool, float, Tensor)) or order not in (1, 2, 3):
            raise ValueError(f"{op}: order is {order!r}; it must be the integer 1, 2 or 3")
        m, dtype = y.shape[self.axis], self.like.dtype
        given = {}
        if positions is not None:
            check_tensor(op, "positions", positions)
            given["positions"] = self._aligned("positions", positions, (m,))
        if op == "whittaker":
            lam_dtype = dtype if positions is None else _widest_dtype(y)
            given["lam"] = self._operand("lam", lam, (1, max(m - order, 0)), lam_dtype)
        if weights is not None:
            given["weights"] = self._operand("weights", weights, (m, 1), dtype)
        self.ndim = max([y.dim()] + [tensor.dim() for tensor in given.values()])
        self.given = {name: systems_first(tensor, 0, self.ndim) for name, tensor in given.items()}

        self.y = systems_first(self.like, self.axis, self.ndim)
        self.weights = self.given.get("weights")
        if self.weights is not None and self.weights.shape[0] != m:
            self.weights = self.weights.expand(m, *self.weights.shape[1:])
        self.spans = self.unit = None
        if positions is not None:
            spans, unit = _spans(self.given["positions"], order)
            self.spans, self.unit = (
                spans.to(dtype).to(y.device),
                unit.to(_widest_dtype(y)).to(y.device),
            )

    def laid_out(self, result: Tensor) -> Tensor:
        axis = self.axis + self.ndim - self.like.dim()
        return result.movedim(0, axis) if axis else result

    def _operand(
        self, name: str, value: Tensor | float | None, lengths: tuple[int, ...], dtype: torch.dtype
    ) -> Tensor:
        op, y, given = self.op, self.like, from_numpy(value)
        check_tensor_or_number(op, name, given)
        if isinstance(given, Tensor) and given.dim() > 0:
            return self._aligned(name, given, lengths).to(dtype)
        if isinstance(given, (int, float)) and not torch.compiler.is_compiling() and given < 0:
            raise ValueError(f"{op}: {name} has {given}; it must not be negative")
        like = y if dtype == y.dtype else y.new_empty((), dtype=dtype)
        return as_scalar(op, name, given, like).view((1,) * y.dim())

    def _aligned(self, name: str, given: Tensor, lengths: tuple[int, ...]) -> Tensor:
        """[one of `lengths`, *batch], with at least as many axes as y."""
        op, y, axis = self.op, self.like, self.axis
        if given.device != y.device and not (name == "positions" and given.is_cpu):
            raise ValueError(f"{op}: {name} is on {given.device}; it must be on {y.device}, with y")
        if given.is_complex():
            raise TypeError(f"{op}: {name} has dtype {given.dtype}; it must be real")
        if name != "lam" and given.dim() == 1:
            moved = systems_first(given, 0, y.dim())
        elif given.dim() == 0 or (name == "lam" and given.dim() < y.dim()):
            moved = given[(None,) * (y.dim() - given.dim())].movedim(axis, 0)
        else:
            check_ndim(op, name, given, y, self.dim)
            moved = systems_first(given, axis - y.dim(), max(given.dim(), y.dim()))
        batch = [size for a, size in enumerate(y.shape) if a != axis]
        if moved.shape[0] not in lengths or not can_broadcast(moved.shape[1:], batch):
            choices = f"1, or {lengths[1]} to vary," if name == "lam" else lengths[0]
            raise ValueError(
                f"{op}: {name} has shape {list(given.shape)}; it must broadcast against y, "
                f"{list(y.shape)}, with size {choices} along dim"
            )
        return moved


def _widest_dtype(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.device.type == "npu" else torch.float64


def _spans(positions: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """The `spans` of the ops, [order, m, *batch], and the unit that they are measured in."""
    m, widest = positions.shape[0], _widest_dtype(positions)
    # Integers are subtracted as integers, so that timestamps keep their digits.
    exact = positions.to(widest) if positions.is_floating_point() else positions.long()
    steps = (exact[1:] - exact[:-1]).to(widest)
    unit = steps.detach().mean(0, keepdim=True)
    unit = unit.where(unit > 0, 1)
    # The kernels look for negative inputs, so that is how a step that is not positive reaches them.
    steps = steps / unit
    steps = torch.cat([torch.ones_like(unit)] * order + [steps.where(steps > 0, -1)])
    sums = [steps[order - 1 : order - 1 + m]]
    for k in range(1, order):
        sums.append(sums[-1] + steps[order - 1 - k : order - 1 - k + m])
    return torch.stack([total / (k + 1) for k, total in enumerate(sums)]), unit
