"""What a starting trainer takes from the archive: writes that left the control topic unread."""

import logging
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from driftrec.archive import Entry, Origin, as_batch, read_archive
from driftrec.consumers.horizons import horizon_of
from driftrec.errors import RefusedError
from driftrec.events.batch import Batch, Kind
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.ends import Ends
from driftrec.kafka.topics import control_topic
from driftrec.state.root import Horizon, Offsets, Position, TopicProgress

_LOG = logging.getLogger(__name__)


class Recovery(NamedTuple):
    """Writes to apply before any event, and where the reader then starts."""

    writes: Batch
    offsets: Offsets


def recover(cluster: Cluster, topic: str, saved: Offsets, skip_lost: bool) -> Recovery:
    control = control_topic(topic)
    read = saved.topics.get(control)
    oldest = _oldest(cluster, control)
    is_same = bool(read and oldest and read.id == oldest.id)
    if is_same and not (skip_lost and _offset(read) < _offset(oldest)):
        return Recovery(as_batch([]), saved)
    if read and not is_same:
        _LOG.warning("%s was deleted. Any unread events in it are lost.", control)
    try:
        entries = [e for e in read_archive(cluster, topic) if _is_missed(e.origin, read, oldest)]
    except RefusedError as error:
        _LOG.warning("%s Any writes that %s no longer has are missing.", error, control)
        entries = []
    if entries:
        _LOG.info("Taking %s writes from the archive.", f"{len(entries):,}")
    topics = dict(saved.topics)
    if oldest and not is_same:
        topics[control] = oldest
    elif entries and not oldest:  # so that the next start does not take them again
        last_id = next((e.origin.topic_id for e in reversed(entries) if e.origin.topic_id), "")
        end = max(entry.origin.end for entry in entries if entry.origin.topic_id == last_id)
        topics[control] = TopicProgress(last_id, [Position(end)])
    horizons = *saved.horizons, *_horizons(cluster, topic, entries)
    return Recovery(as_batch(entries), replace(saved, topics=topics, horizons=horizons))


def _oldest(cluster: Cluster, control: str) -> TopicProgress | None:
    if not (facts := cluster.facts(control)):
        return None
    offsets = cluster.offsets(control, range(facts.partitions), "earliest")
    return TopicProgress(facts.id, [Position(offset) for offset in offsets])


def _offset(progress: TopicProgress | None) -> int:
    return progress.positions[0].offset if progress and progress.positions else 0


def _is_missed(origin: Origin, read: TopicProgress | None, oldest: TopicProgress | None) -> bool:
    """Whether a write has neither been read, nor can still be read from the control topic."""
    is_current = oldest is not None and origin.topic_id == oldest.id
    if is_current and origin.start >= _offset(oldest):
        return False
    if read and origin.topic_id == read.id:
        return origin.end > _offset(read)
    return is_current or not read


def _horizons(cluster: Cluster, topic: str, entries: list[Entry]) -> list[Horizon]:
    facts = cluster.facts(topic)
    by_ends: dict[Ends, list[Entry]] = defaultdict(list)
    for entry in entries:
        is_erasure = entry.kind == Kind.ERASE and entry.user
        if is_erasure and facts and entry.ends and entry.ends.topic_id == facts.id:
            by_ends[entry.ends].append(entry)
    return [horizon_of(as_batch(erasures), ends.offsets) for ends, erasures in by_ends.items()]
