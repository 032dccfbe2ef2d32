"""Notices when the torch sparse tensor behind a SparseMatrix changes.

The matrix shares the tensor's values but has its own copy of the pattern, so it would otherwise go
on with old values, or put new ones on the old pattern. A compiled graph cannot take a sparse
tensor, so it takes a token instead, and an op looks the tensor up when the graph runs.
"""

import secrets
import sys
import weakref

import torch
from torch import Tensor

from .._core.declaration import declare_without_rules
from .._core.modes import outside_inference_mode
from .._core.native import library, ops
from .._core.torch_private import is_held_only_by_python
from .layouts import BLOCK_LAYOUTS
from .sources import index_arrays, stored_values

check_source, check_source_ = ops._check_source.default, ops._check_source_.default

_WATCHES: weakref.WeakValueDictionary[int, "Watch"] = weakref.WeakValueDictionary()


class Watch:
    """Lives as long as a matrix of this source does."""

    @outside_inference_mode()
    def __init__(self, source: Tensor) -> None:
        self.source: Tensor | None = source
        self._facts = source.shape, source.layout
        self.is_held_elsewhere = True
        self._is_learned = source.requires_grad
        self._values = stored_values(source).detach()
        # The matrix has blocks in another order, so it has copied them too.
        blocks = [self._values] if source.layout in BLOCK_LAYOUTS else []
        self._copies = [array.clone() for array in (*index_arrays(source), *blocks)]
        # Random, so that a token in an exported graph means nothing to another process.
        self._key = secrets.randbits(63)
        _WATCHES[self._key] = self

    @outside_inference_mode()
    def new_token(self) -> Tensor:
        return torch.tensor(self._key, device="cpu")

    def goes_into_a_file(self) -> bool:
        """Whether to save the source with the matrix, so that the two still belong together."""
        source = self.source
        if source is None or source.is_meta or source.is_sparse:
            return source is not None and source.is_sparse
        # torch may refuse to load compressed indices that are out of order or repeated.
        indices = (array.cpu().contiguous() for array in index_arrays(source))
        return self.is_held_elsewhere and ops._has_sorted_rows(*indices)

    def last_as_long_as(self, token: Tensor) -> None:
        """An exported graph holds the token and the source's values, but not the matrix."""
        weakref.finalize(token, lambda watch: None, self)

    def check(self) -> None:
        source = self.source
        if source is None:
            return
        # Three references are this method's own: the attribute, the variable and the argument.
        is_ours_alone = sys.getrefcount(source) == 3 and is_held_only_by_python(source)
        self.is_held_elsewhere = not is_ours_alone
        is_same, is_shared = (source.shape, source.layout) == self._facts, True
        if is_same:
            is_same, is_shared = ops._compare_source.default(source, self._values, self._copies)
        if not is_same or source.requires_grad > self._is_learned:
            change = "has changed in place" if not is_same else "has come to require gradients"
            raise RuntimeError(
                f"SparseMatrix: the sparse tensor that this matrix was built from {change}. "
                "Build the matrix again, or keep the values in a dense tensor and use with_values"
            )
        if is_ours_alone and not is_shared:
            # Nothing can change it any more, so later products need not pay for the comparison.
            self.source, self._copies = None, []


def can_be_copied(source: Tensor) -> bool:
    """torch can deep-copy only some kinds of sparse tensor."""
    return type(source) is Tensor and source.is_sparse and source.is_leaf


def _check(token: Tensor) -> None:
    if watch := _WATCHES.get(int(token)):
        watch.check()


def _true(token: Tensor) -> Tensor:
    return token.new_ones((), dtype=torch.bool)


def _true_after_check(token: Tensor) -> Tensor:
    _check(token)
    return _true(token)


declare_without_rules(check_source, check_source_, ops._compare_source.default)
library.impl(check_source, _true_after_check, "CPU")
library.impl(check_source_, _check, "CPU")
torch.library.register_fake(check_source, _true, lib=library)
torch.library.register_fake(check_source_, lambda token: None, lib=library)
