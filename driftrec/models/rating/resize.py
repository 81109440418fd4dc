"""Changing the number of factors of a model that has already learned (Veloso et al. 2021)."""

from collections.abc import Iterator

import numpy as np

from driftrec.compute.jit import Array
from driftrec.models.head import COUNT, HEAD
from driftrec.models.rating.layout import ITEM_SCATTER, NEW_ITEM, NEW_USER
from driftrec.tables.rows import Rows


def _planes(rows: Array, planes: int) -> Array:
    """A view indexed by row, plane and factor. Plane 0 holds the factors themselves."""
    return rows[:, HEAD:].reshape(len(rows), planes, (rows.shape[1] - HEAD) // planes)


def _seen(rows: Rows) -> Iterator[Array]:
    """The numbers of the rows in use, in pieces small enough to copy."""
    for start in range(0, rows.size, 16_384):
        yield start + np.flatnonzero(rows.used[start : start + 16_384, COUNT])


def _variances(rows: Rows, size: int) -> Array:
    count = 0
    sums = np.zeros(size)
    squares = np.zeros(size)
    for seen in _seen(rows):
        factors = rows.values[seen, HEAD : HEAD + size].astype(np.float64)
        count += len(seen)
        sums += factors.sum(0)
        squares += np.square(factors).sum(0)
    return (squares - sums**2 / max(count, 1)) / max(count, 1)


def _copied(rows: Rows, kept: Array, new_row: Array, planes: int) -> Rows:
    """`rows` with the `kept` factors first. Further ones are 0, and as uncertain as when new."""
    copy = Rows(np.float32, len(new_row), size=rows.size)
    for seen in _seen(rows):
        old, new = rows.values[seen], np.tile(new_row, (len(seen), 1))
        new[:, :HEAD] = old[:, :HEAD]
        _planes(new, planes)[:, 0] = 0
        _planes(new, planes)[:, :, : len(kept)] = _planes(old, planes)[:, :, kept]
        copy.values[seen] = new
    return copy


def _add_orthogonal(items: Rows, old_size: int, scatter: Array, key: int) -> None:
    """Draw the added item factors at random, less their projection on the old ones."""
    random = np.random.default_rng(key)
    for seen in _seen(items):
        old = items.values[seen, HEAD : HEAD + old_size].astype(np.float64)
        added = random.normal(0, scatter, (len(seen), len(scatter)))
        if len(seen) > 2 * old_size:  # fewer rows leave no room to be orthogonal in
            gram = np.einsum("ri,rj->ij", old, old) + 1e-9 * np.eye(old_size)
            shares = np.linalg.solve(gram, np.einsum("ri,rj->ij", old, added))
            added -= np.einsum("ri,ij->rj", old, shares)
        items.values[seen, HEAD + old_size : HEAD + old_size + len(scatter)] = added


def split_prior(prior: Array, planes: int, old_size: int, size: int) -> tuple[Array, Array]:
    """A prior that depends on little but the size, and a user's and an item's row of multipliers.

    Tables `resized` for that prior, times the multipliers, are those `resized` for `prior`. So
    candidates of one size can share the work.
    """
    common = np.zeros_like(prior)
    multipliers = np.ones((2, prior.shape[1]), np.float32)
    added = _planes(prior, planes)[:, :, old_size:size]
    common[NEW_USER, HEAD] = prior[NEW_USER, HEAD] != 0
    _planes(common, planes)[:, :, old_size:size] = 1
    _planes(multipliers, planes)[:, :, old_size:size] = added[[NEW_USER, NEW_ITEM]]
    _planes(multipliers, planes)[1, 0, old_size:size] = added[ITEM_SCATTER, 0]
    return common, multipliers


def resized(
    users: Rows, items: Rows, prior: Array, planes: int, old_size: int, size: int, key: int
) -> tuple[Rows, Rows]:
    """Both tables with `size` factors, for a learner whose new `prior` this is.

    Shrinking drops from both the factors that vary least. Growing gives users zeros, so that no
    prediction changes.
    """
    kept = np.arange(old_size)
    if size < old_size:
        strength = _variances(users, old_size) * _variances(items, old_size)
        if prior[NEW_USER, HEAD]:  # the first factor carries the mean rating
            strength[0] = np.inf
        kept = np.argsort(-strength, kind="stable")[:size]
    users = _copied(users, kept, prior[NEW_USER], planes)
    items = _copied(items, kept, prior[NEW_ITEM], planes)
    if size > old_size:
        _add_orthogonal(items, old_size, prior[ITEM_SCATTER, HEAD + old_size : HEAD + size], key)
    return users, items
