"""What the objects that can be saved share.

A file holds plain arrays under public names. An analysis or a factor changes with the release and
the machine, so loading works it out again.
"""

import inspect
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import torch

from .torch_private import when_loaded

_FORMAT = 1
_Class = TypeVar("_Class", bound=type)


class Saved:
    """A subclass says what to store, and how to fill an empty object from that."""

    def _stored(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {"format": _FORMAT} | self._stored()

    def __setstate__(self, state: dict[str, Any]) -> None:
        name = type(self).__name__
        if state.get("format", _FORMAT) != _FORMAT:
            raise ValueError(
                f"{name}: the file has format {state['format']}, from a newer "
                f"torch_sparse_ascend; this one reads format {_FORMAT}"
            )

        def restore() -> None:
            try:
                self._restore(state)
            except KeyError as error:
                raise ValueError(f"{name}: the file lacks {error}; it is damaged") from None

        when_loaded(state, restore, on_failure=lambda error: vars(self).update(_failure=error))

    if not TYPE_CHECKING:  # with this method, a type checker would accept any misspelt attribute

        def __getattr__(self, name: str) -> NoReturn:
            """Explains an object that has not been filled."""
            kind = type(self).__name__
            if "_failure" in self.__dict__:
                raise ValueError(f"{kind}: it did not load: {self._failure}") from self._failure
            note = "" if self.__dict__ else " until torch.load has returned"
            raise AttributeError(f"{kind} has no attribute {name!r}{note}")


def public_class(cls: _Class) -> _Class:
    """Makes files name the class by its public path, and `torch.load` accept it by default.

    It also keeps private arguments out of the signature that users see. A constructor has those
    because torch.compile rebuilds a dataclass from its fields.
    """
    init = cls.__init__  # type: ignore[misc]
    public = [p for p in inspect.signature(init).parameters.values() if p.name[0] != "_"]
    init.__signature__ = inspect.Signature(public)
    cls.__module__ = "torch_sparse_ascend"
    torch.serialization.add_safe_globals([cls])
    return cls
