"""Makes a list: sources, then the combiner. Scoring and serving both come here."""

from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.ranking import bonuses, combiner, exploration, shortlist
from driftrec.models.ranking.arrangement import arrange
from driftrec.models.ranking.combiner import Combiner
from driftrec.models.ranking.embedding.formulas import Model
from driftrec.models.ranking.exploration import Explored, TrialTables
from driftrec.models.ranking.network import Network
from driftrec.models.ranking.profiles import NOW, ProfileTables
from driftrec.models.ranking.rules import ANY, NEW, NO_ROWS, Rules, may_list
from driftrec.models.ranking.shortlist import (
    CONTENT,
    COVISITS,
    EMBEDDING,
    FEATURES,
    OWN_ITEMS,
    TRENDS,
    Shortlist,
    Subject,
)
from driftrec.models.ranking.sources import content, covisits, embedding, own, trends
from driftrec.models.ranking.sources.content import ContentTables
from driftrec.models.ranking.sources.covisits import CovisitTables
from driftrec.models.ranking.sources.trends import TrendTables
from driftrec.tables.rows import VOID
from driftrec.tables.stored import stored

SOURCES = {
    "covisits": covisits,
    "trends": trends,
    "embedding": embedding,
    "own": own,
    "content": content,
}

_STARTS = (COVISITS, TRENDS, EMBEDDING, OWN_ITEMS, CONTENT)
FEATURE_COLUMNS = {
    f"{name}_{feature}": column
    for (name, source), start in zip(SOURCES.items(), _STARTS, strict=True)
    for column, feature in enumerate(source.FEATURES, start)
}
_USER_FEATURES = (*own.USER_FEATURES, "covisit_strength", *trends.USER_FEATURES)
FEATURE_COLUMNS |= {f"user_{name}": column for column, name in enumerate(_USER_FEATURES, FEATURES)}
PRIOR = {
    FEATURE_COLUMNS[f"{name}_{feature}"]: weight
    for name, source in SOURCES.items()
    for feature, weight in source.PRIOR.items()
}
"""The direct weights that the combiner starts from, by column."""

_STRENGTH = len(own.USER_FEATURES)


class ListCombiner(Combiner):
    """The combiner of these sources. Their features' places are part of the stored format."""

    centre: Array = stored("centre", columns=FEATURE_COLUMNS)


class Uses(NamedTuple):
    """Which of the sources have a say."""

    covisits: bool
    trends: bool
    embedding: bool
    own: bool
    content: bool


class Policy(NamedTuple):
    """The settings that arrange a list."""

    exploration: float
    most_copies: int


class Tables(NamedTuple):
    """All that makes a list."""

    profiles: ProfileTables
    covisits: CovisitTables
    trends: TrendTables
    embedding: Model
    content: ContentTables
    trials: TrialTables
    network: Network
    shortlist: Shortlist
    uses: Uses
    policy: Policy


class Ask(NamedTuple):
    """What one list is to be, in row numbers."""

    user: int
    number: int
    """That of the next event."""
    recent: Array = NO_ROWS
    candidates: Array = NO_ROWS
    """If there are any, they are the shortlist."""
    pool: Array = NO_ROWS
    """If it is not empty, sources choose from these in place of the active items."""
    awaited: int = VOID
    """An item without which the list is of no use, and is left unfinished."""


@formula
def _is_missing(into: Shortlist, item: int) -> bool:
    return item != VOID and not into.places[item]


@formula
def _propose_by_context(tables: Tables, subject: Subject, rules: Rules) -> Explored:
    """A user's own items have places of their own, so they push no new item off the shortlist."""
    into = tables.shortlist
    uses = tables.uses
    if uses.own:
        own.propose(subject, rules, into)
    if uses.covisits:
        covisits.propose(tables.covisits, rules, into)
    if uses.content:
        content.propose(tables.content, subject, rules, into)
    explored = exploration.choose(tables.trials, subject, rules, tables.policy.exploration)
    if explored.item != VOID:
        shortlist.add(into, explored.item)
    return explored


@formula
def _propose_from(
    tables: Tables, subject: Subject, rules: Rules, pool: Array, embedded: Array
) -> None:
    into = tables.shortlist
    if tables.uses.embedding:
        shortlist.add_best(into, rules, NEW, pool, embedded, embedding.PROPOSALS)
    if tables.uses.trends:
        trends.propose(tables.trends, subject, rules, pool, into)


@formula
def _score(tables: Tables, subject: Subject, rules: Rules, best_embedded: np.float32) -> None:
    into = tables.shortlist
    uses = tables.uses
    own.describe_user(subject, into.user_features)
    if uses.own:
        own.describe(subject, rules, into)
    if uses.covisits:
        covisits.describe(tables.covisits, into.items[: into.size[0]], into.features)
        into.user_features[_STRENGTH] = covisits.strength(tables.covisits)
    if uses.embedding:
        embedding.describe(tables.embedding, subject, best_embedded, into)
    if uses.content:
        content.describe(tables.content, subject, rules.offer, into)
    if uses.trends:
        trends.describe(tables.trends, subject, into)
        trends.describe_user(tables.trends, subject, into.user_features[_STRENGTH + 1 :])
    added = into.row_scores[0]
    bonuses.fill(subject, into, added)
    combiner.score(tables.network, into)
    for index in range(into.size[0]):
        into.scores[index] += added[index]


@formula
def subject_of(tables: Tables, ask: Ask) -> Subject:
    profiles = tables.profiles
    return shortlist.make_subject(
        tables.shortlist, profiles.histories, ask.user, ask.recent, ask.number, profiles.clock[NOW]
    )


@formula
def fill_list(tables: Tables, rules: Rules, ask: Ask) -> None:
    """Leave a scored shortlist in `tables`."""
    into = tables.shortlist
    shortlist.clear(into)
    subject = subject_of(tables, ask)
    covisits.walk(tables.covisits, tables.profiles.histories, subject)
    for item in ask.candidates:
        if may_list(rules, item, ANY):
            shortlist.add(into, item)
    proposes = not len(ask.candidates)
    explored = _propose_by_context(tables, subject, rules) if proposes else Explored(VOID, 0)
    if _is_missing(into, ask.awaited) and not tables.trends.items[ask.awaited].is_active:
        return
    pool = tables.trends.active[: trends.active_count(tables.trends)]
    embedded = into.row_scores[1]
    best = embedding.scan(tables.embedding, subject, into.embedding_context, pool, embedded)
    if len(ask.pool):  # the best stays that of the active items, so a filter changes no score
        pool = ask.pool
        embedding.scan(tables.embedding, subject, into.embedding_context, pool, embedded)
    if proposes:
        _propose_from(tables, subject, rules, pool, embedded)
    if _is_missing(into, ask.awaited):
        return
    _score(tables, subject, rules, best)
    if proposes and len(tables.content.documents.items):
        arrange(into, tables.content.documents, tables.policy.most_copies, explored)


@kernel
def make_list(tables: Tables, rules: Rules, ask: Ask) -> None:
    """`fill_list` for Python. A kernel that called this would have it compiled twice."""
    fill_list(tables, rules, ask)
