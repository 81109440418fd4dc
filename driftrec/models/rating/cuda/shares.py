"""A thread's share of a row: the whole head and some of the factors, held in registers.

A share is laid out like a narrow row, so the learners' formulas run on it as they are. A warp's
threads take the factors four at a time, in turn. Past the row's own size, a share holds zeros.
"""

from typing import Any, NamedTuple

from driftrec.compute.jit import Array, formula
from driftrec.models.head import HEAD, ZERO
from driftrec.models.rating.cuda.warp import read_four, warp_size, write_four


class Sharing(NamedTuple):
    """Which of a row's factors one thread holds."""

    lane: int
    """The thread's place in its warp."""
    planes: int
    size: int
    """Factors in a row, with their padding."""
    span: int
    """Factors in a share."""


def span_for(size: int, threads: int) -> int:
    """A power of two, so that few kernels need compiling."""
    return max(4, 1 << (-(-size // threads) - 1).bit_length())


@formula
def _set_four(share: Array, at: int, values: tuple[Any, ...]) -> None:
    share[at], share[at + 1], share[at + 2], share[at + 3] = values


@formula
def _put_four(row: Array, column: int, share: Array, at: int) -> None:
    write_four(row, column, (share[at], share[at + 1], share[at + 2], share[at + 3]))


@formula
def take_share(sharing: Sharing, row: Array, share: Array) -> None:
    lane, planes, size, span = sharing
    for at in range(0, HEAD, 4):
        _set_four(share, at, read_four(row, at))
    for at in range(0, span, 4):
        factor = 4 * lane + at * warp_size()
        for plane in range(planes):
            values = ZERO, ZERO, ZERO, ZERO
            if factor < size:
                values = read_four(row, HEAD + plane * size + factor)
            _set_four(share, HEAD + plane * span + at, values)


@formula
def return_planes(sharing: Sharing, row: Array, share: Array, planes: int) -> None:
    """Write back the share's first `planes` planes."""
    lane, _, size, span = sharing
    for at in range(0, span, 4):
        factor = 4 * lane + at * warp_size()
        if factor < size:
            for plane in range(planes):
                _put_four(row, HEAD + plane * size + factor, share, HEAD + plane * span + at)


@formula
def return_share(sharing: Sharing, row: Array, share: Array) -> None:
    return_planes(sharing, row, share, sharing.planes)
    if sharing.lane == 0:
        for at in range(0, HEAD, 4):
            _put_four(row, at, share, at)
