"""Every private name of torch that the package uses, and all that differs among its releases.

A name that torch has dropped never fails the import. It raises when its feature is used.
"""

import functools
import pkgutil
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch.autograd import forward_ad

if TYPE_CHECKING:
    from torch._ops import OpOverload as Op
else:
    Op = Any

__all__ = ["Op"]

# What torch 2.7 lacks and 2.10 has is taken to be missing from the releases between them too.
IS_BEFORE_2_10 = torch.__version__ < "2.10"
# Earlier releases cut the graph that a backward pass through a DTensor records.
HAS_SECOND_DERIVATIVES_OF_DTENSORS = torch.__version__ >= "2.12"
# In these releases torch.export traces an argument as it was given. Later ones first flatten it and
# put it together again, which lets one graph serve matrices of any entry order.
EXPORT_TRACES_ARGUMENTS_AS_GIVEN = IS_BEFORE_2_10


class _Dropped:
    """Stands for a private name that this torch lacks."""

    def __init__(self, path: str, feature: str) -> None:
        self.message = (
            f"torch_sparse_ascend needs {path} for {feature}, and torch {torch.__version__} lacks "
            "it. Use torch 2.7.1 to 2.14, or a newer torch_sparse_ascend"
        )

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(self.message)


def _private(path: str, feature: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return _Dropped(path, feature)


def _required(value: Any) -> Any:
    """For a private name that is used in another way than by calling it."""
    return value() if isinstance(value, _Dropped) else value


exclude_keys = _private("torch._C._ExcludeDispatchKeyGuard", "autocast")
below_autograd = _private("torch._C._AutoDispatchBelowAutograd", "derivatives")
set_forward_mode = _private("torch.autograd.forward_ad._set_fwd_grad_enabled", "forward mode")
is_under_torch_func = _private("torch._C._are_functorch_transforms_active", "derivatives")
allow_single_level_nodes = _private(
    "torch._functorch.utils.enable_single_level_autograd_function", "torch.func"
)
without_subclasses = _private("torch._C._DisableTorchDispatch", "DTensors and torch.export")
_tree_map = _private("torch.utils._pytree.tree_map", "torch.save's older format")
_after_autograd = _private("torch._C._after_autograd_keyset", "derivatives")
_single_level_node = _private("torch.autograd.function._SingleLevelFunction", "derivatives")
_graph_key = _private("torch.autograd.Function._compiled_autograd_key", "compiled autograd")
_attribute_key = _private("torch.utils._pytree.GetAttrKey", "torch.export")
_register_tuple = _private("torch.utils._pytree._register_namedtuple", "torch.export")
_register_node = _private("torch.utils._pytree.register_pytree_node", "torch.export")


@functools.cache
def argument_names(op: Op) -> tuple[str, ...]:
    """Of the arguments that can be positional."""
    return tuple(argument.name for argument in op._schema.arguments if not argument.kwarg_only)


def call_below_autograd(op: Op, keys: torch.DispatchKeySet, args: Any, kwargs: Any) -> Any:
    with below_autograd():
        return op.redispatch(keys & _required(_after_autograd), *args, **kwargs)


def version_of(tensor: torch.Tensor) -> int:
    return tensor._version


def coo_indices(source: torch.Tensor) -> torch.Tensor:
    """Unlike `indices()`, this also works on a tensor that is not coalesced."""
    return source._indices()


def coo_values(source: torch.Tensor) -> torch.Tensor:
    return source._values()


def has_kernel(op: Op, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def largest_on_any_rank(tensor: torch.Tensor, group: Any) -> torch.Tensor:
    from torch.distributed import _functional_collectives as collectives

    return collectives.all_reduce(tensor, "max", group)


def all_to_all(rows: torch.Tensor, received: list[int], sent: list[int], group: str) -> Any:
    """The kind of collective that torch.compile can trace."""
    collectives = torch.ops._c10d_functional
    return collectives.wait_tensor(collectives.all_to_all_single(rows, received, sent, group))


def is_in_forward_mode() -> bool:
    """If torch no longer tells, the answer is the one that keeps derivatives right."""
    return getattr(forward_ad, "_current_level", 0) >= 0


def single_level_node(name: str, **methods: Callable[..., Any]) -> Any:
    """The kind of `autograd.Function` that `torch.func` builds for itself."""
    methods["_compiled_autograd_key"] = _graph_key
    members = {key: staticmethod(method) for key, method in methods.items()}
    return type(name, (_required(_single_level_node),), members)


def register_container(
    cls: type,
    names: tuple[str, ...],
    flatten: Callable[[Any], tuple[list[Any], Any]],
    unflatten: Callable[[Any, Any], Any],
    **options: Any,
) -> None:
    """Lets `torch.export` and `torch.func` see the tensors in an object, under those names."""

    def flatten_with_keys(container: Any) -> tuple[list[Any], Any]:
        children, context = flatten(container)
        return list(zip(map(_attribute_key, names), children, strict=True)), context

    # Without the registration, it is torch that refuses such an argument, by its type.
    if not isinstance(_register_node, _Dropped):
        _register_node(cls, flatten, unflatten, flatten_with_keys_fn=flatten_with_keys, **options)


def register_result(cls: type) -> None:
    """Lets a named tuple be saved, on its own and as the output of an exported graph."""
    torch.serialization.add_safe_globals([cls])
    if not isinstance(_register_tuple, _Dropped):
        _register_tuple(cls, serialized_type_name=f"torch_sparse_ascend.{cls.__name__}")


def check_dtensor_backward() -> None:
    """Called in a backward pass, where gradients are enabled only by `create_graph`."""
    if torch.is_grad_enabled() and not HAS_SECOND_DERIVATIVES_OF_DTENSORS:
        raise NotImplementedError(
            "create_graph=True through DTensors needs torch 2.12 or later; this is torch "
            f"{torch.__version__}"
        )


def index_select(tensor: torch.Tensor, axis: int, index: torch.Tensor) -> torch.Tensor:
    """In early releases, `vmap` cannot select by int32 indices."""
    return tensor.index_select(axis, index.long() if IS_BEFORE_2_10 else index)


def check_conjugate_of_dtensor() -> None:
    """Early releases ignore the conjugation of a view of a DTensor."""
    if IS_BEFORE_2_10:
        raise NotImplementedError(
            "SparseMatrix.H of complex DTensor values needs torch 2.10 or later; this is torch "
            f"{torch.__version__}. Use A.T.with_values(A.values.conj_physical())"
        )


def as_size(sizes: tuple[int, ...]) -> torch.Size:
    """In early releases, compiled code cannot call `torch.Size`."""
    if IS_BEFORE_2_10 and torch.compiler.is_compiling():
        return torch.empty((), device="meta").expand(sizes).shape
    return torch.Size(sizes)


def is_held_only_by_python(tensor: torch.Tensor) -> bool:
    """False if a view or an autograd graph refers to it, and if torch no longer tells."""
    return hasattr(tensor, "_use_count") and tensor._use_count() == 1


class TorchFunction:
    """A `__torch_function__` that torch.compile's tracer does not see.

    If it did, it would turn both `A @ x` and `x @ A` into `x.matmul(A)`. As it is, it puts the call
    into the graph as written, and torch finds the function when that runs.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = classmethod(lambda _, *arguments: function(*arguments))

    def __get__(self, instance: Any, owner: type) -> Any:
        if sys._getframe(1).f_code.co_name == "has_torch_function":
            raise AttributeError("__torch_function__")
        return self.function.__get__(instance, owner)


def _refuse_on_npu(value: Any) -> None:
    """Early releases of torch_npu copy such a tensor to the device before its data is read."""
    if isinstance(value, torch.Tensor) and value.device.type == "npu":
        raise NotImplementedError(
            "loading torch.save's older format onto an NPU needs torch 2.10 or later; this is "
            f"torch {torch.__version__}. Pass map_location='cpu'"
        )


_WAITING: weakref.WeakKeyDictionary[Any, list[Callable[[], None]]] = weakref.WeakKeyDictionary()


def when_loaded(
    state: Any, use_tensors: Callable[[], None], on_failure: Callable[[Exception], None]
) -> None:
    """For `__setstate__`: calls the function once the tensors of the state hold their data.

    That is at once, except in `torch.save`'s older format. There `torch.load` reads the data after
    all objects are built. It has no hook for that moment, but drops its unpickler as it returns.
    An exception would be lost by then, so it goes to `on_failure`.
    """
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    loading = next((frame for frame in frames if frame.f_code.co_name == "_legacy_load"), None)
    unpickler = loading and loading.f_locals.get("unpickler")
    if unpickler is None:
        return use_tensors()

    def attempt() -> None:
        try:
            if IS_BEFORE_2_10:
                _tree_map(_refuse_on_npu, state)
            use_tensors()
        except Exception as error:
            on_failure(error)

    if unpickler not in _WAITING:
        calls = _WAITING[unpickler] = []
        weakref.finalize(unpickler, lambda: [call() for call in calls])
    _WAITING[unpickler].append(attempt)
