"""Makes the public ops name an argument that is sparse, where torch would list dispatch keys."""

from functools import partial
from typing import Any

from torch import Tensor

from ._native import library, op_name, ops
from ._scalars import check_tensor
from ._versions import Op

_PUBLIC_OPS = (
    *("gpsv_interleaved_batch", "gtsv_interleaved_batch"),
    *("spmv", "spmm", "sddmm", "trmm", "triangular_solve"),
)


def _refuse(op: Op, *args: Any, **kwargs: Any) -> None:
    for argument, value in zip(op._schema.arguments, args, strict=False):
        if isinstance(value, Tensor):
            check_tensor(op_name(op), argument.name, value)


for _name in _PUBLIC_OPS:
    for _layout in ("Sparse", "SparseCsr"):
        for _device in ("CPU", "CUDA", "PrivateUse1"):
            library.impl(_name, partial(_refuse, getattr(ops, _name).default), _layout + _device)
