"""How many messages of a topic and its control topic a state has yet to learn."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from driftrec.errors import UnavailableError
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.ends import Ends
from driftrec.state.root import UNREAD, TopicProgress

_POLL_SECONDS = 1.0


def read_ends(cluster: Cluster, topics: Iterable[str]) -> dict[str, Ends]:
    """They lie past any open transaction, since what waits behind one is lag too."""
    found = {name: Ends.now(cluster, name) for name in topics}
    return {name: ends for name, ends in found.items() if ends}


def lag_of(progress: Mapping[str, TopicProgress], ends: Mapping[str, Ends]) -> int:
    lag = 0
    for name, own in ends.items():
        learned = [at.offset for at in progress[name].positions] if name in progress else []
        learned += [0] * (len(own.offsets) - len(learned))
        pairs = zip(own.offsets, learned, strict=False)
        lag += sum(max(end - at, 0) for end, at in pairs if at != UNREAD.offset)
    return lag


@contextmanager
def watching_ends(cluster: Cluster, topics: Sequence[str], ends: dict[str, Ends]) -> Iterator[None]:
    """Keeps `ends` up to date from a thread, since a trainer that waits reads nothing."""
    stop = threading.Event()

    def watch() -> None:
        while not stop.is_set():
            with suppress(UnavailableError):  # the reader reports that
                ends.update(read_ends(cluster, topics))
            stop.wait(_POLL_SECONDS)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(1)  # a question to a cluster that is away takes longer
