"""The ranker's state, and the ways in: learning from events, and making one list."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from driftrec.compute.draws import random_key
from driftrec.compute.jit import Array
from driftrec.events.meaning import DISLIKE, PLAIN
from driftrec.models.events import NO_TIME, Events
from driftrec.models.ranking import history
from driftrec.models.ranking.embedding.examples import Examples, end_of_block
from driftrec.models.ranking.embedding.learner import Embedding
from driftrec.models.ranking.exploration import Trials, enrol
from driftrec.models.ranking.lists import PRIOR, ListCombiner, Policy, Tables, Uses
from driftrec.models.ranking.opinions import Opinions
from driftrec.models.ranking.profiles import EVENT, Profiles
from driftrec.models.ranking.ranks import HEAD_LENGTH, LISTED, OUTCOME
from driftrec.models.ranking.rules import NO_FILTER, NO_ROWS, Offer
from driftrec.models.ranking.settings import RankerSettings
from driftrec.models.ranking.shortlist import MOST_ITEMS, new_shortlist
from driftrec.models.ranking.sources import content, occurrences
from driftrec.models.ranking.sources.content import Content
from driftrec.models.ranking.sources.covisits import Covisits
from driftrec.models.ranking.sources.documents import Titles
from driftrec.models.ranking.sources.trends import Trends
from driftrec.models.ranking.stream import Step, Stream, follow
from driftrec.tables.ids import IdTable
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

_LARGEST = np.finfo(np.float32).max
_SPARE_RUNS = 64

LearnBlock = Callable[[Array, Array, Array, int], Array]
"""Has the embedding learn examples, given their user and item rows and the first one's number."""


class Catalogue(Protocol):
    """What the ranker reads of the items' details."""

    links: Rows
    entries: Rows
    titles: IdTable


class Learned(NamedTuple):
    """What became of some events."""

    outcomes: Array
    heads: Array
    loss_numbers: Array
    losses: Array
    """The embedding's, for the events of the blocks that ended, where they counted."""


class Ranker(Stateful):
    """All that has been learned about what users choose."""

    opinions: Opinions = stored("opinions")
    profiles: Profiles = stored("profiles")
    covisits: Covisits = stored("covisits")
    trends: Trends = stored("trends")
    content: Content = stored("content")
    trials: Trials = stored("trials")
    examples: Examples = stored("examples")
    embedding: Embedding = stored("embedding")
    combiner: ListCombiner = stored("combiner")

    def __init__(self, settings: RankerSettings, random_seed: int, catalogue: Catalogue) -> None:
        self.settings = settings
        self.opinions = Opinions()
        self.profiles = Profiles()
        self.covisits = Covisits()
        self.trends = Trends()
        self.content = Content()
        self.trials = Trials(random_key(random_seed, "trials"))
        self.examples = Examples(random_key(random_seed, "rivals"))
        self.embedding = Embedding(settings.of_embedding, random_key(random_seed, "ranker"))
        self.combiner = ListCombiner(PRIOR, random_key(random_seed, "combiner"), MOST_ITEMS)
        self._catalogue = catalogue
        self._places = Rows(np.int32)
        self._shortlist = new_shortlist(self._places.values, settings.embedding_size)

    def restored(self) -> None:
        self._grow(self.embedding.users.size, self.embedding.items.size)

    @property
    def scale(self) -> Array:
        """As it is for the next event."""
        return self._as_set(self.opinions.scale)[0]

    def offer(self) -> Offer:
        catalogue = self._catalogue
        return Offer(
            likes=self.trends.likes,
            dislikes=self.trends.column("dislikes"),
            is_described=self.trends.column("is_described"),
            links=catalogue.links.used,
            entries=catalogue.entries.values,
        )

    def view(self) -> Tables:
        """For `make_list`, until the state changes."""
        self._places.grow(self.trends.items.size)
        uses = Uses(*(name not in self.settings.without for name in Uses._fields))
        return Tables(
            profiles=self.profiles.view(),
            covisits=self.covisits.view(),
            trends=self.trends.view(),
            embedding=self.embedding.model(),
            content=self.content.view(),
            trials=self.trials.view(),
            network=self.combiner.view(),
            shortlist=self._shortlist._replace(places=self._places.values),
            uses=uses._replace(content=uses.content and self.content.has_documents),
            policy=Policy(float(self.settings.exploration), self.settings.near_copies),
        )

    def take_in(self, items: Array, for_trial: Array, are_back: bool, number: int) -> None:
        """Items that have just been described, or that `are_back` from being hidden."""
        rows = int(items.max()) + 1
        self._grow(0, rows)
        self.embedding.grow("item", rows)
        self.content.make_room_for(self.trends.items.size, has_catalogue=True)
        self.trials.make_room(rows)
        content.take_in(self.content.view(), self.offer(), self._titles(), items)
        self.trends.introduce(items, number)
        enrol(self.trials.view(), self.offer(), for_trial, are_back, number)

    def learn(
        self,
        events: Events,
        sampled: Array,
        ranked: Array,
        with_heads: bool,
        learn_block: LearnBlock,
    ) -> Learned:
        """The combiner learns from the `sampled` events, and the `ranked` ones get their ranks."""
        step = self._make_step(events, sampled, ranked, with_heads)
        count = len(events.users)
        last_users = np.maximum.accumulate(events.users)
        last_items = np.maximum.accumulate(events.items)
        self._grow(int(last_users[-1]) + 1, int(last_items[-1]) + 1)
        self.examples.make_room(count)
        self.combiner.make_room()
        loss_numbers, losses = [np.empty(0, int)], [np.empty(0)]
        tables = None
        done = 0
        while done < count:
            if tables is None:
                self._make_room(int(events.users[done]))
                tables = self.view()
                stream = self._stream()
            end = end_of_block(events.first + done) - events.first
            done = follow(tables, stream, step, done, min(end, count))
            if done < min(end, count):
                self._settle()
                tables = None
            elif done == end:
                block = self.examples.take_block()
                first = events.first + end - len(block)
                users = np.full(len(block), last_users[end - 1])
                items = np.full(len(block), last_items[end - 1])
                counted = np.flatnonzero(block["user"] != VOID)
                losses.append(learn_block(block, users, items, first)[counted])
                loss_numbers.append(first + counted)
                tables = tables._replace(embedding=self.embedding.model())
        self._settle()
        self.combiner.settle(has_learned=bool(sampled.any()))
        self.embedding.grow("user", int(last_users[-1]) + 1)
        self.embedding.grow("item", int(last_items[-1]) + 1)
        return Learned(
            step.outcomes, step.heads, np.concatenate(loss_numbers), np.concatenate(losses)
        )

    def forget(self, users: Array, items: Array) -> None:
        self.covisits.forget_users(users, self.profiles.seen)
        super().forget(users, items)

    def _as_set(self, scales: Array) -> Array:
        least = self.settings.liked_from
        if least != "auto":
            scales["liked_from"] = (
                -_LARGEST if least is None else np.clip(least, -_LARGEST, _LARGEST)
            )
        return scales

    def _make_step(self, events: Events, sampled: Array, ranked: Array, with_heads: bool) -> Step:
        count = len(events.users)
        is_plain = events.actions == PLAIN
        # A number that stands for a type says nothing of this user's opinion.
        opinions = np.where(is_plain, events.ratings, np.nan)
        scales = self._as_set(self.opinions.follow(opinions))
        is_low = events.ratings < scales["liked_from"][:-1]
        is_dislike = (events.actions == DISLIKE) | (
            is_low & (self.settings.liked_from != "auto") & ~is_plain
        )
        records = np.empty(count, EVENT)
        records["user"] = events.users
        records["item"] = events.items
        records["opinion"] = np.where(is_dislike, -np.inf, opinions.clip(-_LARGEST, _LARGEST))
        seconds = (events.times // 1000 + 1).clip(1, 2**32 - 1)
        records["time"] = np.where(events.times == NO_TIME, 0, seconds)
        records["action"] = events.actions
        records["is_sampled"] = sampled
        records["is_ranked"] = ranked
        heads = np.empty((count, HEAD_LENGTH) if with_heads else (1, 0), LISTED)
        return Step(events.first, records, scales, np.zeros(count, OUTCOME), heads)

    def _stream(self) -> Stream:
        repeats = self.settings.repeats
        return Stream(
            examples=self.examples.view(),
            offer=self.offer(),
            titles=self._titles(),
            bars_had=repeats is False,
            bars_opinions=repeats is not True,
            nothing=NO_ROWS,
            no_filter=NO_FILTER,
        )

    def _titles(self) -> Titles:
        return Titles(*self._catalogue.titles.raw_text())

    def _grow(self, users: int, items: int) -> None:
        self.profiles.seen.owners.grow(users)
        self.profiles.histories.owners.grow(users)
        self.covisits.owners.grow(items)
        self.trends.items.grow(items)
        self.embedding.users.places.reserve(users)
        self.embedding.items.reserve(items)

    def _make_room(self, user: int) -> None:
        self.profiles.seen.make_room_for(user)
        self.profiles.histories.make_room(0, _SPARE_RUNS * history.LENGTH)
        self.covisits.make_room(0, _SPARE_RUNS * occurrences.KEPT)
        self.content.make_room_for(
            self.trends.items.size, has_catalogue=self._catalogue.entries.size > 0
        )

    def _settle(self) -> None:
        for part in (
            self.profiles.seen,
            self.profiles.histories,
            self.covisits,
            self.content,
            self.examples,
        ):
            part.settle()
