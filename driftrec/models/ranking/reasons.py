"""Why an item is in a list: the source with the best evidence, and the user's item behind it."""

import math
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from driftrec.compute.jit import Array, formula, kernel, signed
from driftrec.compute.lanes import all_lanes
from driftrec.events.meaning import PURCHASE
from driftrec.models.head import HEAD
from driftrec.models.ranking import arena, seen, shortlist
from driftrec.models.ranking.arena import Runs
from driftrec.models.ranking.embedding.formulas import Model, dot
from driftrec.models.ranking.history import COUNTED
from driftrec.models.ranking.lists import Ask, Tables, subject_of
from driftrec.models.ranking.rules import Rules
from driftrec.models.ranking.shortlist import CONTEXT, MOST_ITEMS
from driftrec.models.ranking.sources import covisits, documents
from driftrec.models.ranking.sources.covisits import CovisitTables
from driftrec.models.ranking.sources.documents import Documents
from driftrec.models.ranking.sources.embedding import length
from driftrec.models.ranking.sources.occurrences import positions_near
from driftrec.tables.rows import VOID

f32 = np.float32

Source = Literal[
    "own", "bought", "covisits", "content", "embedding", "trends", "new", "together", "rating",
    "candidate",
]  # fmt: skip
SOURCES: tuple[Source, ...] = get_args(Source)
_OWN, _BOUGHT, _COVISITS, _CONTENT, _EMBEDDING, _TRENDS, _NEW = range(7)

REASON = np.dtype([("source", np.int32), ("item", np.int32)], align=True)

_NEAR_ANY = covisits.FEATURES.index("near_any")
_LEAST_STRENGTH = f32(0.2)
"""Where no source has this much, the item is there because it is popular."""
_EMBEDDING_WEIGHT = f32(0.5)
"""Cosines of vectors come easily, and are the hardest reason to understand."""
_FADING = f32(0.95)


class Scratch(NamedTuple):
    """Memory for explaining up to `MOST_ITEMS` items."""

    indices: Array
    """For each place of the co-visits' `reached`, the item's index plus one, or 0."""
    says: Array
    """For each of those, how much each context item has to do with it."""


def new_scratch(tables: Tables) -> Scratch:
    indices = np.zeros(len(tables.covisits.reached), np.int32)
    return Scratch(indices, np.zeros((1 + MOST_ITEMS, 1 + CONTEXT), f32))


@formula
def _trace_covisits(walked: CovisitTables, histories: Runs, scratch: Scratch) -> None:
    """Go over the last walk again."""
    visits = walked.visits[: walked.visit_count[0]]
    reach = covisits.reach_of(len(visits))
    for visit in visits:
        ring = histories.slots[arena.span(histories, visit.user)]
        start, stop = positions_near(histories, visit, reach)
        for position in range(start, stop):
            entry = ring[position & (len(ring) - 1)]
            index = scratch.indices[walked.places[entry.item]] if entry.flags & COUNTED else 0
            if index:
                steps = abs(position - signed(visit.position))
                scratch.says[index, visit.age] += visit.weight / (1 + steps)


@formula
def _lead(context: Array, says: Array) -> tuple[f32, int]:
    """The most say that a context item has, where later ones count a little more, and that item."""
    lead = VOID
    best = f32(0)
    weight = f32(1)
    for age, item in enumerate(context):
        if says[age] * weight > best:
            lead = signed(item)
            best = says[age] * weight
        weight *= _FADING
    return best, lead


@formula
def _by_covisits(walked: CovisitTables, context: Array, item: int, says: Array) -> tuple[f32, int]:
    share = walked.sums[walked.places[item], _NEAR_ANY] * walked.scales[_NEAR_ANY]
    return f32(math.sqrt(share)), _lead(context, says)[1]


@formula
def _by_content(terms: Documents, context: Array, item: int, says: Array) -> tuple[f32, int]:
    for age, own in enumerate(context):
        says[age] = documents.likeness(terms, own, item) if len(terms.items) else 0
    return _lead(context, says)


@formula
def _by_embedding(model: Model, context: Array, item: int, says: Array) -> tuple[f32, int]:
    lanes = all_lanes()
    size = model.users.shape[1] - HEAD
    scale = _EMBEDDING_WEIGHT / length(lanes, size, model.items[item])
    for age, own in enumerate(context):
        product = dot(lanes, size, model.items[own, HEAD:], model.items[item])
        says[age] = scale * product / length(lanes, size, model.items[own])
    return _lead(context, says)


@formula
def _explain_new_item(tables: Tables, context: Array, item: int, says: Array, reason: Any) -> None:
    by_covisits = _by_covisits(tables.covisits, context, item, says)
    by_content = _by_content(tables.content.documents, context, item, says)
    by_embedding = _by_embedding(tables.embedding, context, item, says)
    reason.source = _TRENDS
    reason.item = VOID
    best = _LEAST_STRENGTH
    for source, (strength, lead) in enumerate((by_covisits, by_content, by_embedding), _COVISITS):
        if strength > best:
            best = strength
            reason.source = source
            reason.item = lead
    if not tables.trends.items[item].likes:
        reason.source = _NEW


@kernel
def explain(
    tables: Tables, rules: Rules, ask: Ask, items: Array, scratch: Scratch, reasons: Array
) -> None:
    """After `make_list` for the same user and recent items."""
    subject = subject_of(tables, ask)
    walked = tables.covisits
    for index, item in enumerate(items):
        scratch.indices[walked.places[item]] = index + 1
        scratch.says[index + 1] = 0
    scratch.indices[0] = 0  # the place of all that the walk did not reach
    _trace_covisits(walked, tables.profiles.histories, scratch)
    for index, item in enumerate(items):
        scratch.indices[walked.places[item]] = 0
        reason = reasons[index]
        place = seen.find(rules.had, item)
        if place != seen.ABSENT or shortlist.has_item(subject.entries, item):
            is_bought = place != seen.ABSENT and rules.pairs[place].actions >> PURCHASE & 1
            reason.source = _BOUGHT if is_bought else _OWN
            reason.item = VOID
        else:
            _explain_new_item(tables, subject.context, item, scratch.says[index + 1], reason)
