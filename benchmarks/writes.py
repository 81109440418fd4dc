"""What a trainer with default settings writes on a shop's log, and how fresh replicas stay."""

import argparse
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx2
import numpy as np
import redis

from benchmarks.common import print_table
from benchmarks.logs import load_log
from benchmarks.serving_freshness import probes
from benchmarks.serving_models import server_on
from driftrec.events.batch import NO_EVENTS, Batch, joined
from driftrec.files.items import read_items
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.producers.control import ControlWriter
from driftrec.producers.pacing import paced
from driftrec.producers.replay import Replayer
from driftrec.queries.queries import Queries
from driftrec.settings import make_settings
from driftrec.state.compatibility import recorded_settings
from driftrec.state.root import SavedState, StateFollower
from driftrec.state.update_plan import update_plan
from driftrec.store.blobs import open_blobs
from driftrec.store.format import Manifest
from driftrec.store.parts import Changes
from driftrec.store.saving import Saver
from infra import services
from infra.services.commands import Command, eventually

_UPDATE_EVENTS = 50
"""Those of one `checkpoint.interval` at 1,000 events a second."""


def _split(name: str, given: argparse.Namespace) -> tuple[Batch, Batch, Batch]:
    """A log's catalogue, the events that are learned beforehand, and the measured ones."""
    log = load_log(name)
    events = joined(log.events.to_batches())[: given.most]
    start = max(len(events) - given.events, 0)
    catalogue = read_items(log.catalogue).events if log.catalogue else NO_EVENTS
    return catalogue, events[:start], events[start:]


def _traffic_row(brokers: str, name: str, given: argparse.Namespace):
    catalogue, earlier, measured = _split(name, given)
    cluster = Cluster(brokers)
    topic = f"bench-{uuid.uuid4().hex}"
    cluster.ensure_topic(topic)
    sender = Sender(cluster)
    if len(catalogue):
        ControlWriter(cluster, topic).write(catalogue)
    Replayer(sender, topic, 1, "arrow").send(earlier)
    sender.flush()

    def send() -> None:
        replayer = Replayer(sender, topic, 1, given.format)
        for batch in paced([measured], given.rate, None):
            replayer.send(batch)
        sender.flush()

    with ExitStack() as stack:
        state = stack.enter_context(services.LocalRedis("--appendonly", "no")).address
        kafka = "--brokers", brokers, "--topic", topic
        train = "train", *kafka, "--state", state, "--metrics-port=0"
        stack.enter_context(Command(*train, "--until-idle")).wait(900)
        # Without the reading back, nearly all that leaves Redis goes to the replica.
        trainer = stack.enter_context(Command(*train, "--set=checkpoint.scrub_rate=1e-6"))
        trainer.says("Learning from")
        url = stack.enter_context(server_on(state, *kafka))
        client = stack.enter_context(httpx2.Client(base_url=url, trust_env=False, timeout=60))
        store = stack.enter_context(redis.from_url(state))

        def totals() -> np.ndarray:
            stats = store.info("stats")
            updates = trainer.metric("driftrec_update_bytes_total")
            return np.array(
                [stats["total_net_input_bytes"], updates, stats["total_net_output_bytes"]]
            )

        before = totals()
        began = time.monotonic()
        sending = stack.enter_context(ThreadPoolExecutor(1)).submit(send)
        made = probes(client, len(measured) / given.rate, rating=None)
        sending.result()
        checkpoints = trainer.metric("driftrec_checkpoints_total")
        # The checkpoint that these events still owe is counted, and the wait for it is not.
        ended_at = time.time()
        seconds = time.monotonic() - began
        eventually(lambda: trainer.metric("driftrec_checkpoint_timestamp_seconds") > ended_at)
        time.sleep(2)
        rates = (totals() - before) / seconds / 1e6
        size = trainer.metric("driftrec_state_bytes") / 1e6
    delays = np.percentile([probe.visible for probe in made], [50, 99, 100])
    return name, round(size), round(checkpoints), *(f"{x:.2f}" for x in (*rates, *delays))


def traffic(given: argparse.Namespace) -> None:
    """Redis counts the bytes. Ten events a second are posted, and awaited in their users' lists."""
    header = (
        *("data", "state, MB", "checkpoints", "to Redis, MB/s", "of that, updates"),
        *("from Redis, MB/s", "visible, p50 s", "p99 s", "longest s"),
    )
    with services.kafka() as brokers:
        print_table(header, (_traffic_row(brokers, name, given) for name in given.data))


def _learned(*batches: Batch) -> SavedState:
    state = SavedState(make_settings())
    for batch in batches:
        state.loop.process(batch)
    return state


def tables(given: argparse.Namespace) -> None:
    """The bytes of each table's changed rows, before compression, if all went into every update."""

    def rows(name: str):
        catalogue, earlier, measured = _split(name, given)
        state = _learned(catalogue, earlier)
        changes = Changes(state)
        whole = Counter()
        for part in changes.parts(everything=True):
            whole[part.path] += len(part.data)
        changed = Counter()
        with closing(state.loop):
            for start in range(0, len(measured), _UPDATE_EVENTS):
                changes.saved()
                state.loop.process(measured[start : start + _UPDATE_EVENTS])
                for part in changes.parts(everything=False):
                    changed[part.path] += len(part.data)
        plan = update_plan(state)
        for path, size in changed.most_common(20):
            sent = 0 if path in plan.unread else plan.lagging.get(path, "all")
            yield name, path, f"{whole[path] / 1e6:.1f}", round(size / len(measured)), sent

    header = "data", "table", "MB", "bytes an event", "in updates"
    print_table(header, (row for name in given.data for row in rows(name)))


def recall(given: argparse.Namespace) -> None:
    """After each update, trainer and replica both make a list for the next event's user."""

    def rows(name: str, folder: str):
        catalogue, earlier, measured = _split(name, given)
        state = _learned(catalogue, earlier)
        blobs = open_blobs(folder)
        blobs.acquire()
        manifest = Manifest(topic=name, settings=recorded_settings(state.settings))
        saver = Saver(blobs, state, manifest, plan=update_plan(state))
        saver.save()
        replica = StateFollower(blobs, takes_updates=True)
        replica.poll()
        askers = Queries(state.loop), Queries(replica.root.loop)
        hits = defaultdict(list)
        for start in range(0, len(measured), given.every):
            batch = measured[start : start + given.every]
            (event,) = batch[:1].to_pylist()
            lists = (queries.recommend(event["user"], 20).items for queries in askers)
            found = [event["item"] in [each.item for each in listed] for listed in lists]
            hits[2 * (start % given.pause) // given.pause].append(found)
            state.loop.process(batch)
            if (start + given.every) % given.pause >= given.every:
                saver.update(len(batch))
            else:
                saver.save()
            replica.poll()
            for queries in askers:
                queries.refresh()
        state.loop.close()
        blobs.release()
        half = given.pause // 2
        spans = {f"{n * half:,} to {(n + 1) * half:,}": own for n, own in hits.items()}
        spans["any"] = [found for own in hits.values() for found in own]
        for span, found in spans.items():
            fresh, stale = np.array(found, float).T
            change = (stale - fresh) / fresh.mean()
            error = change.std() / len(change) ** 0.5
            shown = f"{change.mean():+.1%} ± {error:.1%}"
            yield name, span, len(found), fresh.mean(), stale.mean(), shown

    def all_rows():
        for name in given.data:
            with tempfile.TemporaryDirectory() as folder:
                yield from rows(name, folder)

    header = "data", "events since the checkpoint", "lists", "trainer's Recall@20", "replica's"
    print_table((*header, "change, with its standard error"), all_rows())


def main() -> None:
    parts = {"traffic": traffic, "recall": recall, "tables": tables}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["traffic", "recall"], help=", ".join(parts))
    parser.add_argument("--data", nargs="+", default=["diginetica", "online-retail"])
    parser.add_argument("--most", type=int, default=1_000_000, help="events used of each log")
    parser.add_argument("--events", type=int, default=200_000, help="the last of those, measured")
    parser.add_argument("--rate", type=int, default=1000, help="events a second, for traffic")
    parser.add_argument("--format", default="json", choices=["arrow", "json"], help="for traffic")
    parser.add_argument(
        "--pause", type=int, default=200_000, help="events a checkpoint, for recall"
    )
    parser.add_argument("--every", type=int, default=16, help="events an update, for recall")
    given = parser.parse_args()
    for part in given.parts:
        parts[part](given)


if __name__ == "__main__":
    main()
