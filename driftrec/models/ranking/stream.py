"""Takes events one by one: makes a list for the sampled ones, and then lets every source learn."""

from typing import Any, NamedTuple

from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula, kernel, signed
from driftrec.models.ranking import arena, combiner, exploration, history, profiles, seen
from driftrec.models.ranking.embedding import examples
from driftrec.models.ranking.embedding.examples import ExampleTables
from driftrec.models.ranking.lists import Ask, Tables, fill_list
from driftrec.models.ranking.profiles import Meaning
from driftrec.models.ranking.ranks import rank
from driftrec.models.ranking.rules import ANY, Offer, Rules, link_of, may_list
from driftrec.models.ranking.seen import Sets
from driftrec.models.ranking.sources import content, occurrences, trends
from driftrec.models.ranking.sources.documents import Titles

_LOOK_AHEAD = 4


class Stream(NamedTuple):
    """What learning needs besides the tables that make a list."""

    examples: ExampleTables
    offer: Offer
    titles: Titles
    bars_had: bool
    bars_opinions: bool
    nothing: Array
    """No item rows."""
    no_filter: Array


class Step(NamedTuple):
    """Some events, and for each the scale before it and what became of it."""

    first: int
    events: Array
    scales: Array
    outcomes: Array
    heads: Array
    """Each event's best items, or else a single row without columns."""


@formula
def _has_room(tables: Tables, user: int) -> bool:
    return (
        seen.has_room(tables.profiles.sets, user)
        and arena.has_room(tables.profiles.histories, history.LENGTH)
        and arena.has_room(tables.covisits.occurrences, occurrences.KEPT)
        and content.has_room(tables.content)
    )


@formula
def _fetch(tables: Tables, events: Array, index: int) -> None:
    far = events[min(index + 2 * _LOOK_AHEAD, len(events) - 1)]
    near = events[min(index + _LOOK_AHEAD, len(events) - 1)]
    histories, had = tables.profiles.histories, tables.profiles.sets.runs
    occurred = tables.covisits.occurrences
    prefetch(histories.owners, far.user)
    prefetch(had.owners, far.user)
    prefetch(occurred.owners, far.item)
    prefetch(tables.trends.items, far.item)
    prefetch(histories.slots, history.slot_at(histories, near.user, 0))
    prefetch(had.slots, arena.start_of(had, near.user))
    prefetch(occurred.slots, history.slot_at(occurred, near.item, 0))


@formula
def _rules_for(sets: Sets, stream: Stream, user: int, scale: Any) -> Rules:
    run = arena.span(sets.runs, user)
    return Rules(
        stream.offer,
        sets.runs.slots[run],
        sets.pairs[run],
        scale.liked_from,
        stream.bars_had,
        stream.bars_opinions & scale.is_opinion,
        stream.nothing,
        stream.no_filter,
    )


@formula
def _foresee(tables: Tables, stream: Stream, step: Step, index: int) -> None:
    """Make the list for one event, to rank its item or to learn from."""
    event = step.events[index]
    number = step.first + index
    rules = _rules_for(tables.profiles.sets, stream, event.user, step.scales[index])
    if not may_list(rules, event.item, ANY):
        return
    nothing = stream.nothing
    ask = Ask(signed(event.user), number, nothing, nothing, nothing, signed(event.item))
    fill_list(tables, rules, ask)
    if event.is_ranked:
        head = step.heads[min(index, len(step.heads) - 1)]
        rank(tables, rules, event, number, step.outcomes[index], head)
    chosen = tables.shortlist.places[event.item] - 1
    if event.is_sampled and chosen >= 0:
        combiner.learn(tables.network, tables.shortlist, chosen, event.user)


@formula
def _share(
    tables: Tables, stream: Stream, event: Any, meaning: Meaning, number: int, example: Any
) -> None:
    """Let an event count in what other users get."""
    histories, had = tables.profiles.histories, tables.profiles.sets.runs
    position = signed(histories.owners[event.user].items) - 1 - meaning.age
    occurrences.learn(tables.covisits.occurrences, event.item, event.user, position)
    history.fill_context(histories, event.user, meaning.age + 1, example.context)
    # A repeat was chosen among all items. Else whoever has had them all would teach nothing.
    left_out = had.slots[arena.span(had, event.user)] if meaning.is_new else stream.nothing
    examples.fill(stream.examples, example, event, number, left_out)
    if link_of(stream.offer, event.item):
        content.learn(tables.content, stream.offer, stream.titles, event.item)


@kernel
def follow(tables: Tables, stream: Stream, step: Step, start: int, stop: int) -> int:
    """Take the events from `start` until `stop`, or until room runs out. Returns where it ended."""
    if not content.post_queue(tables.content):
        return start
    for index in range(start, stop):
        event = step.events[index]
        if not _has_room(tables, event.user):
            return index
        _fetch(tables, step.events, index)
        scale = step.scales[index]
        outcome = step.outcomes[index]
        number = step.first + index
        if (event.is_sampled or event.is_ranked) and profiles.likes(
            tables.profiles, event, scale.liked_from
        ):
            outcome.is_liked = True
            outcome.opens_visit = profiles.opens_visit(tables.profiles, event)
            _foresee(tables, stream, step, index)
        meaning = profiles.record(tables.profiles, event, number, scale.liked_from)
        outcome.is_new = meaning.is_new
        outcome.counts = meaning.counts
        trends.learn(tables.trends, event, meaning, number, scale)
        example = examples.add_void(stream.examples, event.item)
        if meaning.counts:
            _share(tables, stream, event, meaning, number, example)
        exploration.take_turn(tables.trials, stream.offer, number + 1)
    return stop
