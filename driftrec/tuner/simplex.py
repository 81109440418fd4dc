"""Nelder-Mead in the unit cube, with the points of Veloso et al. (2021).

B is the best vertex and W the worst. M is the centre of all but W, and

    R = 2M - W      E = 2R - M      S = (B + W) / 2      C = (M + W) / 2

A step is a generator: it yields points that can be scored side by side and is sent their losses.
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array

_CONVERGED = 0.02


class Vertex(NamedTuple):
    """A point of the unit cube, with its loss."""

    loss: float
    point: tuple[float, ...]


type Simplex = list[Vertex]
"""Best first."""
type Search = Generator[list[Array], list[float], Simplex]


def scored(*points: Array) -> Search:
    """These points, kept inside the cube, as vertices in the same order."""
    inside = [np.clip(point, 0, 1) for point in points]
    losses = yield inside
    return [Vertex(loss, tuple(point.tolist())) for loss, point in zip(losses, inside, strict=True)]


def ranked(vertices: list[Vertex]) -> Simplex:
    return sorted(vertices, key=lambda vertex: vertex.loss)


def around(point: Array, strides: Array) -> list[Array]:
    """`point`, and a neighbour along each axis. A stride that would leave the cube turns back."""
    outside = (point + strides < 0) | (point + strides > 1)
    return [point, *(point + np.diag(np.where(outside, -strides, strides)))]


def converged(simplex: Simplex) -> bool:
    return bool(np.ptp([vertex.point for vertex in simplex], axis=0).max() < _CONVERGED)


class _Moves(NamedTuple):
    """The points M, R, E, S and C that a step may try."""

    middle: Array
    reflection: Array
    expansion: Array
    shrinkage: Array
    contraction: Array


def _moves(simplex: Simplex) -> _Moves:
    *others, worst = np.array([vertex.point for vertex in simplex])
    middle = np.mean(others, axis=0)
    reflection = 2 * middle - worst
    return _Moves(
        middle, reflection, 2 * reflection - middle, (others[0] + worst) / 2, (middle + worst) / 2
    )


def classic_step(simplex: Simplex) -> Search:
    """Replace W by the best of R, E and C, or else shrink every vertex towards B."""
    best, *rest = simplex
    moves = _moves(simplex)
    found = yield from scored(moves.reflection, moves.contraction)
    if found[0].loss < best.loss:
        found += yield from scored(moves.expansion)
    if (winner := ranked(found)[0]).loss < simplex[-1].loss:
        return ranked([*simplex[:-1], winner])
    shrunk = yield from scored(*(np.add(best.point, vertex.point) / 2 for vertex in rest))
    return ranked([best, *shrunk])


def paper_step(simplex: Simplex) -> Search:
    """Score all five points, and keep the best of them and the vertices."""
    found = yield from scored(*_moves(simplex))
    return ranked(simplex + found)[: len(simplex)]
