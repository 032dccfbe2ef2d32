"""Calculates, and does not measure, what the busiest rank receives in a row-sharded `A @ x`.

Usage: python benchmarks/distributed_traffic.py
"""

import math

SIDE = 1024
RANDOM_ENTRIES_PER_ROW = 8


def boxes_for(ranks: int) -> list[int]:
    """How many times each axis of the grid is cut, for a power of two of ranks."""
    halvings = ranks.bit_length() - 1
    return [2 ** ((halvings + axis) // 3) for axis in range(3)]


def stencil(side: int, boxes: list[int]) -> int:
    """Seven points on a cube, numbered box by box: the faces that a box shares with others."""
    return sum(min(cuts - 1, 2) * side**2 * cuts // math.prod(boxes) for cuts in boxes)


def all_gather(n: int, ranks: int) -> int:
    return n - n // ranks


def random_columns(n: int, entries_per_row: int, ranks: int) -> float:
    """The expected number of other ranks' entries that a block's uniform columns hit."""
    draws = entries_per_row * n // ranks
    return all_gather(n, ranks) * -math.expm1(draws * math.log1p(-1 / n))


def table() -> str:
    n = SIDE**3
    lines = [
        "| Ranks | Shard of x | Stencil, boxes | Stencil, slabs | Random columns | All-gather |",
        "| --- | --- | --- | --- | --- | --- |",
    ]
    for ranks in (2**power for power in range(3, 11)):
        entries = [
            n // ranks,
            stencil(SIDE, boxes_for(ranks)),
            stencil(SIDE, [ranks, 1, 1]),
            random_columns(n, RANDOM_ENTRIES_PER_ROW, ranks),
            all_gather(n, ranks),
        ]
        sizes = [4 * count / 2**20 for count in entries]
        cells = [f"{size:.0f}" if size >= 10 else f"{size:.2g}" for size in sizes]
        lines.append(f"| {ranks} | {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
