"""Finding the few nodes that a failure needs, in a number of runs that grows with the log of the graph."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

Fails = Callable[[frozenset[int]], Awaitable[bool]]
Nearest = Callable[[Iterable[int], Iterable[int]], list[int]]


async def shrink(nodes: Sequence[int], fails: Fails, nearest: Nearest) -> frozenset[int]:
    """`nodes` are in running order and fail together. So does the result, even if `fails` is erratic.

    `nearest(to, among)` orders nodes by their distance in the graph.
    """
    window = await _halve(list(nodes), fails)
    # The shortest start of the window that fails ends in a node that is needed.
    last = await _shortest(_with_first(fails, (), window), 0, len(window))
    needed, candidates = {window[last - 1]}, window[: last - 1]
    while candidates and not await fails(frozenset(needed)):
        # What else is needed is usually next door, so the reach doubles from one node up.
        candidates = nearest(needed, candidates)
        count = await _gallop(_with_first(fails, needed, candidates), len(candidates))
        needed.add(candidates[count - 1])
        candidates = candidates[: count - 1]
    return frozenset(needed)


def _with_first(fails: Fails, kept: Iterable[int], more: list[int]) -> Callable[[int], Awaitable[bool]]:
    return lambda count: fails(frozenset([*kept, *more[:count]]))


async def _halve(window: list[int], fails: Fails) -> list[int]:
    """Halves are cheaper to run than ever longer starts. It stops when a cut goes through the fault."""
    while len(window) > 1:
        middle = len(window) // 2
        quarter = len(window) // 4
        parts = [window[:middle], window[middle:]]
        if quarter > 1:
            parts.append(window[quarter : quarter + middle])
        for part in parts:
            if await fails(frozenset(part)):
                window = part
                break
        else:
            break
    return window


async def _shortest(fails_with: Callable[[int], Awaitable[bool]], passing: int, failing: int) -> int:
    while failing - passing > 1:
        middle = (passing + failing) // 2
        if await fails_with(middle):
            failing = middle
        else:
            passing = middle
    return failing


async def _gallop(fails_with: Callable[[int], Awaitable[bool]], failing: int) -> int:
    passing, reach = 0, 1
    while reach < failing and not await fails_with(reach):
        passing, reach = reach, reach * 2
    return await _shortest(fails_with, passing, min(reach, failing))
