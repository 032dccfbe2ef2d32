"""What the survey needs to know of one use of a public function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

Function = Callable[..., Any]


@dataclass
class Job:
    """All of its functions take `inputs`."""

    shape: str
    inputs: list[Tensor]
    function: Function
    # Differentiable ways in torch.
    in_torch: Mapping[str, Function]
    # Each prepares its data untimed, and returns the call to time.
    prepared: Mapping[str, Callable[..., Callable[[], Any]]] = field(default_factory=dict)
    op: Function | None = None
    index_bytes: int = 0
    flops: float = 0
    compiles: bool = True
    has_gradients: bool = True


@dataclass
class Setting:
    """What a job is drawn with. `scale` multiplies the amount of work."""

    seed: int
    scale: float
    dtype: torch.dtype = torch.float32
    index: torch.dtype = torch.int32

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.seed)

    def about(self, size: float) -> int:
        return max(int(size * self.rng.uniform(0.7, 1.3)), 1)

    def numbers(self, *shape: int, scale: Any = 1, shift: Any = 0) -> Tensor:
        wide = torch.promote_types(self.dtype, torch.float32)
        return ((2 * torch.rand(shape, dtype=wide) - 1) * scale + shift).to(self.dtype)
