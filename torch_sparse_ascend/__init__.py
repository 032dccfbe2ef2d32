"""Fast, differentiable banded solves for PyTorch, on CPU and Ascend NPU.

Importing the package registers its ops under `torch.ops.sparse_ascend`.
"""

from . import _banded  # noqa: F401
