"""Makes all ranks fail together, with one message, rather than leave some waiting."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from .._core.torch_private import largest_on_any_rank

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh


@contextlib.contextmanager
def agreement(mesh: DeviceMesh) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Raises on every rank if the body raises on any, or if they note different facts.

    The body fills two dicts: facts of the whole matrix, and of this block, which only its replicas
    across "mesh_dim" share. When all is well, only checksums travel.
    """
    of_matrix: dict[str, Any] = {}
    of_block: dict[str, Any] = {}
    cause: Exception | None = None
    failure: Exception | None = None
    try:
        yield of_matrix, of_block
    except Exception as error:
        kinds = (kind for kind in (TypeError, NotImplementedError) if isinstance(error, kind))
        text = str(error).removeprefix("SparseMatrix: ")
        cause, failure = error, next(kinds, ValueError)(f"on rank {mesh.get_rank()}, {text}")

    # A failure spreads along one mesh dimension at a time. One that only a later dimension reveals
    # needs a second round to reach the ranks along the earlier ones.
    for along in [*range(mesh.ndim), *range(mesh.ndim - 1)]:
        facts = of_matrix if along == of_matrix.get("mesh_dim") else of_matrix | of_block
        checksum = zlib.crc32(repr(facts).encode()) >> 1
        summary = torch.tensor([failure is not None, checksum, -checksum], dtype=torch.int32)
        largest = largest_on_any_rank(summary.to(mesh.device_type), (mesh, along))
        has_failed, highest, negated_lowest = largest.tolist()
        if has_failed or highest != -negated_lowest:
            reports: list[Any] = [None] * mesh.size(along)
            report = mesh.get_rank(), failure, facts
            torch.distributed.all_gather_object(reports, report, mesh.get_group(along))
            failure = _first_problem(reports)
    if failure is not None:
        raise type(failure)(f"RowShardedMatrix: {failure}") from cause


def _first_problem(reports: list[tuple[int, Exception | None, dict[str, Any]]]) -> Exception:
    """Ranks that disagree on the size may also have failed for it, so that comes first."""
    first_rank, _, first_facts = reports[0]
    for rank, _, facts in reports:
        for name, value in facts.items():
            if first_facts.get(name, value) != value:
                return ValueError(
                    f"{name} is {first_facts[name]} on rank {first_rank} but {value} on rank "
                    f"{rank}; they must agree"
                )
    return next(failure for _, failure, _ in reports if failure is not None)
