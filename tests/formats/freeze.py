"""Makes the files in `released/`: what driftrec 0.1.0 stores, and what it answers from them.

This must run with that release's code, and not with today's. In a checkout of commit a213bee:

    PYTHONPATH=. python PATH/TO/tests/formats/freeze.py

The files stand for those that users hold, so never make them again to get a test to pass.
"""

import json
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import released_examples as examples
from driftrec.events.arrow_wire import encode
from released_examples import ERASED, ERASED_LATER, HIDDEN, RELEASED, UNHIDDEN

import driftrec
from driftrec.events.batch import Kind, control_events, make_batch
from driftrec.events.details import Details, detail_events
from driftrec.search_offline.seed import load_seed
from driftrec.store.blobs import open_blobs
from driftrec.store.loading import read_manifest
from infra.services import LocalKafka
from infra.services.commands import Command

RELEASE = "a213bee"
START = 1_700_000_000_000
SEARCH = (
    *("--trials", 2, "--set", "search.workers=0", "--set", "search.named_every=0"),
    *("--set", "search.embedding_sizes=8", "--set", "search.max_checks=8"),
    *("--set", "search.encodings=history,history_mlp", "--set", "search.interactions=multiply"),
)
DETAILS = {
    HIDDEN: Details("Withdrawn", ["Drama"]),
    "é2": Details("Amélie <b>& co</b>", ["Comedy", "Drama"]),
    "é7": Details(None, ["Drama"]),
    "unrated": Details("Not out yet", None),
}


def time_of(event):
    return START + 1000 * event


def events(first, end, rated=True):
    """Part of one stream, in which people pick and like the items of their own of four groups."""
    random = np.random.default_rng(0)
    count = 20_000
    user = random.integers(60 + np.arange(count) // 100)
    item = (80 * random.random(count) ** 1.5).astype(int)
    item = np.where(random.random(count) < 0.6, item - item % 4 + user % 4, item)
    liking = 1.5 * (user % 4 == item % 4) + item % 3 / 2 + random.normal(0, 0.4, count)
    ratings = np.clip(np.round(2 + liking), 1, 5) if rated else [None] * count
    users = np.char.add("u", user.astype(str))
    items = np.char.add("é", item.astype(str))
    return make_batch(users, items, ratings, time_of(np.arange(count)))[first:end]


def without_user(batch, user):
    return batch.filter([each != user for each in batch["user"].to_pylist()])


def write_events(batch, path):
    table = pa.table(batch).drop_columns(["kind", "type"])
    delta = {"timestamp": "DELTA_BINARY_PACKED"}
    pq.write_table(table, path, use_dictionary=["user", "item", "rating"], column_encoding=delta)


def control_messages(event):
    at = time_of(event)
    return {
        "details": encode(detail_events(DETAILS.items(), at=at)),
        "hide": encode(control_events(Kind.HIDE, items=[HIDDEN, UNHIDDEN], at=at + 1)),
        "unhide": encode(control_events(Kind.UNHIDE, items=[UNHIDDEN], at=at + 2)),
        "erase": encode(control_events(Kind.ERASE, [ERASED], at=at + 3)),
    }


def foreign_message(batch):
    """With no metadata, and only some columns, in another order."""
    table = pa.table(batch).select(["item", "rating", "user"])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


class Topic:
    """A topic and its control topic, which keep a copy of each message in a folder."""

    def __init__(self, brokers, folder):
        self.brokers = brokers
        self.name = f"test-{folder.name}".ljust(37, "0")  # as long as the tests' own
        self.ids = examples.create_topic(brokers, self.name)
        self._folder = folder

    def send(self, message, control=False):
        copies = self._folder / ("control" if control else "events")
        copies.mkdir(exist_ok=True)
        (copies / f"{len(list(copies.iterdir()))}.arrow").write_bytes(message)
        examples.send(self.brokers, self.name + (".driftrec" if control else ""), [message])

    def learn(self, *options):
        examples.train_to_the_end(self.brokers, self.name, self._folder / "state", *options)


def state_answers(folder, later):
    write_events(later, folder / "later.parquet")
    with driftrec.Recommender.load(folder / "state") as model:
        answers = {"facts": examples.facts(model), "lists": examples.lists(model)}
        answers["later_predictions"] = examples.learn_later_events(model, folder)
        answers["later_facts"] = examples.facts(model)
        answers["later_lists"] = examples.lists(model)
    return answers


def freeze_ratings(folder, brokers):
    """Killed in mid-campaign, after a delta, with one erasure purged and another still to purge."""
    topic = Topic(brokers, folder)
    topic.send(encode(events(0, 4200)))
    for message in control_messages(4200).values():
        topic.send(message, control=True)
    topic.learn()
    topic.send(encode(without_user(events(4201, 4300), ERASED)))
    topic.send(encode(control_events(Kind.ERASE, [ERASED_LATER], at=time_of(4300))), control=True)
    state = folder / "state"
    with examples.train(brokers, topic.name, state, "--set", "checkpoint.share=1e-9") as trainer:
        trainer.until(lambda: read_manifest(open_blobs(str(state))).erasures)
    manifest = read_manifest(open_blobs(str(state)))
    assert manifest.erasures and manifest.last > manifest.chains[-1].base
    later = events(4301, 17_000)
    (folder / "later.arrow").write_bytes(encode(later))
    answers = state_answers(folder, later)
    assert answers["lists"]["status"]["tuning"]
    return answers | {"topic": topic.name, "topic_ids": topic.ids}


def freeze_plain(folder, brokers, *options, first=0, rated=True):
    topic = Topic(brokers, folder)
    topic.send(encode(events(first, 1200, rated)))
    for message in control_messages(1200).values():
        topic.send(message, control=True)
    topic.learn(*options)
    for copies in ("events", "control"):
        shutil.rmtree(folder / copies)
    return state_answers(folder, events(1201, 4700, rated))


def freeze_python(folder):
    settings = {"random_seed": 3, "ranking.liked_from": 4, "expiry.user_days": 90}
    with driftrec.Recommender(settings | {"model.embedding_size": 8}) as model:
        model.learn(pa.table(events(0, 1200)).drop_columns(["kind", "type"]))
        for item, details in DETAILS.items():
            model.describe(item, details.title, details.categories)
        model.hide(HIDDEN)
        model.erase(ERASED)
        model.save(folder / "state")
    return state_answers(folder, events(1200, 4700))


def freeze_seed(folder, task):
    write_events(events(0, 800), folder / "source.parquet")
    write_events(events(0, 1500), folder / "all.parquet")
    search = "search", folder / "source.parquet", "--out", folder / "seed", "--task", task
    with Command(*search, *SEARCH, "--json") as command:
        command.result(600)
    (folder / "seed/search.png").unlink()  # large, and never read
    evaluate = "evaluate", folder / "all.parquet", "--from-seed", folder / "seed", "--json"
    with Command(*evaluate) as command:
        report = command.result(600)
    del report["events_per_second"]
    return {
        "search_options": ["--task", task, *SEARCH],
        "predicted": load_seed(folder / "seed").predict(*examples.pairs()).tolist(),
        "report": report,
    }


def freeze_messages(folder, brokers):
    clicks = without_user(events(600, 700, rated=False), ERASED)
    messages = control_messages(600) | {
        "ratings": encode(events(0, 600)),
        "bare": encode(make_batch(clicks["user"], clicks["item"], clicks["rating"])),
        "foreign": foreign_message(without_user(events(700, 800), ERASED)),
    }
    for name, message in messages.items():
        (folder / f"{name}.arrow").write_bytes(message)
    examples.create_topic(brokers, "messages")
    examples.send(brokers, "messages", map(messages.get, examples.EVENT_MESSAGES))
    examples.send(brokers, "messages.driftrec", map(messages.get, examples.CONTROL_MESSAGES))
    with tempfile.TemporaryDirectory() as state:
        examples.train_to_the_end(brokers, "messages", state)
        with driftrec.Recommender.load(state) as model:
            return {"facts": examples.facts(model), "lists": examples.lists(model)}


def anonymous(member):
    if member.name.endswith("driftrec.lock"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def freeze(folder, make, *arguments, **keywords):
    folder.mkdir()
    answers = make(folder, *arguments, **keywords)
    with tarfile.open(RELEASED / f"{folder.name}.tar.xz", "w:xz") as archive:
        archive.add(folder, ".", filter=anonymous)
    text = json.dumps(answers, ensure_ascii=False, allow_nan=False)
    (RELEASED / f"{folder.name}.json").write_text(text + "\n", encoding="utf-8")


def main():
    checkout = Path(driftrec.__file__).parent
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=checkout, text=True)
    if not head.startswith(RELEASE):
        raise SystemExit(f"{checkout} is not at commit {RELEASE}.")
    with tempfile.TemporaryDirectory() as scratch, LocalKafka() as kafka:
        work = Path(scratch)
        brokers = kafka.address
        freeze(work / "ratings", freeze_ratings, brokers)
        freeze(work / "clicks", freeze_plain, brokers, rated=False)
        freeze(work / "sgd", freeze_plain, brokers, "--set", "model.kind=sgd")
        freeze(work / "python", freeze_python)
        freeze(work / "messages", freeze_messages, brokers)
        # One stream opens with the seed's events. The other does not, so its state still has them.
        for task, first in (("rating", 0), ("ranking", 800)):
            freeze(work / f"seed-{task}", freeze_seed, task)
            from_seed = "--from-seed", work / f"seed-{task}/seed"
            freeze(work / f"seeded-{task}", freeze_plain, brokers, *from_seed, first=first)


if __name__ == "__main__":
    main()
