"""`--from-seed` as a user meets it: on files, through Kafka, and in serving."""

import csv
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftrec.errors import DriftrecError
from driftrec.events.details import Details, detail_events
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.producers.replay import Replayer
from driftrec.queries.queries import Queries
from driftrec.search_offline.seed import save_seed
from driftrec.seeding import new_loop
from driftrec.settings import make_settings
from driftrec.state.root import load_newest
from driftrec.store.blobs import open_blobs
from driftrec.store.parts import digest
from infra.services.commands import Command
from tests.support.seeds import SEEN, seeded, taste_seed, taste_stream


def run(*arguments):
    with Command(*arguments, "--json") as command:
        return command.result()


def saved(seed, folder):
    folder.mkdir()
    save_seed(seed, folder)
    return folder


@pytest.fixture
def source(tmp_path):
    pq.write_table(pa.table(taste_stream()[:5000]).drop_columns("kind"), tmp_path / "all.parquet")
    return tmp_path / "all.parquet"


def sender_of(brokers, topic):
    cluster = Cluster(brokers)
    cluster.ensure_topic(topic)
    sender = Sender(cluster)
    replayer = Replayer(sender, topic, 1, "arrow", 500)
    return lambda events: (replayer.send(events), sender.flush())


def test_evaluate_scores_and_writes_only_what_is_new(source, tmp_path):
    folder = saved(taste_seed(), tmp_path / "seed")
    out = tmp_path / "out.csv"
    report = run("evaluate", source, "--from-seed", folder, "--predictions", out)
    assert (report["events"], report["resumed_from"]) == (5000, SEEN)
    assert report["seed"]["skipped"] == SEEN and report["ranked_events"] <= 2000
    with out.open() as file:
        errors = [float(row["rating"]) - float(row["prediction"]) for row in csv.DictReader(file)]
    assert len(errors) == 2000
    assert report["rmse"] == pytest.approx(np.mean(np.square(errors)) ** 0.5)


def test_a_random_split_is_refused_in_a_sentence(source, tmp_path):
    folder = saved(taste_seed(split="random"), tmp_path / "seed")
    with Command("evaluate", source, "--from-seed", folder) as command:
        assert command.wait() == 1
        assert "--split time" in command.log and "Traceback" not in command.log


def test_a_missing_seed_or_a_missing_torch_is_named(tmp_path, monkeypatch):
    settings = make_settings({"seeding.folder": tmp_path})
    with pytest.raises(DriftrecError, match="holds no finished search"):
        new_loop(settings)
    monkeypatch.delitem(sys.modules, "driftrec.search_offline.seed")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(DriftrecError, match="the torch extra"):
        new_loop(settings)


def test_torch_is_not_imported_without_a_seed():
    code = "import sys, driftrec.consumers.trainer; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_killed_trainer_resumes_exactly_without_the_seed(brokers, topic, tmp_path):
    folder = saved(taste_seed(), tmp_path / "seed")
    state = tmp_path / "state"
    send = sender_of(brokers, topic)
    events = pa.concat_batches([taste_stream(), taste_stream(4000)])
    settings = {"ranking.score_every": 16, "checkpoint.interval": 0.1}
    train = "train", "--brokers", brokers, "--topic", topic, "--state", state
    train += tuple(f"--set={name}={value}" for name, value in settings.items())

    def stored(trainer, skipped, learned):
        def is_there():
            loop = load_newest(open_blobs(state), announce=False)[1].loop
            return (loop.prefix.counts.skipped, loop.counts.events) == (skipped, learned)

        trainer.until(lambda: trainer.metric("driftrec_checkpoints_total") and is_there())

    # Killed first inside the seed's events, then inside a block during a round of tuning.
    send(events[:1000])
    with Command(*train, "--from-seed", folder, "--metrics-port=0") as trainer:
        stored(trainer, 1000, SEEN)
        trainer.signal(signal.SIGKILL)
    shutil.rmtree(folder)
    send(events[1000:41_111])
    with Command(*train, "--metrics-port=0") as trainer:
        stored(trainer, SEEN, 41_111)
        weights = [
            trainer.metric("driftrec_member_weight", member=m) for m in ("compiled", "network")
        ]
        assert sum(weights) == pytest.approx(1)
        assert trainer.metric("driftrec_member_error", member="network") > 0
        assert trainer.metric("driftrec_tuner_phase", phase="searching") >= 1
        send(events[41_111:])
        trainer.signal(signal.SIGKILL)
    report = run(*train, "--from-seed", folder, "--until-idle", "--metrics-port=0")

    with seeded(
        taste_seed(), task="both", tuner__enabled=True, ranking__score_every=16
    ) as unbroken:
        unbroken.process(events)
    assert report["events"] == len(events) and unbroken.member.tuner.rounds == 1
    with closing(load_newest(open_blobs(state))[1].loop) as resumed:
        assert digest(resumed) == digest(unbroken)
        assert Queries(resumed).recommend("u1") == Queries(unbroken).recommend("u1")
    assert run("state", "show", state)["settings"]["seeding.origin.events"] == SEEN


def test_a_seed_never_replaces_a_state(brokers, topic, tmp_path):
    sender_of(brokers, topic)(taste_stream()[:1000])
    train = "train", "--brokers", brokers, "--topic", topic, "--state", tmp_path / "state"
    before = run(*train, "--until-idle")
    after = run(*train, "--until-idle", "--from-seed", saved(taste_seed(), tmp_path / "seed"))
    assert (after["events"], after["rmse"], after["seed"]) == (1000, before["rmse"], None)


def test_a_search_of_the_synthetic_streams_start_seeds_its_trainer(brokers, topic, tmp_path):
    search = {"max_events": 5000, "named_every": 0, "workers": 0, "max_checks": 3}
    flags = [f"--set=search.{name}={value}" for name, value in search.items()]
    (tmp_path / "items.csv").write_text("item,title,price\nmug,Mug,4.5\n")
    flags.append(f"--items={tmp_path / 'items.csv'}")
    run("search", "synthetic:demo", "--out", tmp_path / "seed", "--trials=2", *flags)
    kafka = "--brokers", brokers, "--topic", topic
    run("replay", "synthetic:demo", *kafka, "--partitions=4", "--set=generator.chunks=6")
    report = run(
        "train",
        *kafka,
        "--state",
        tmp_path / "state",
        "--from-seed",
        tmp_path / "seed",
        "--until-idle",
    )
    assert (report["events"], report["seed"]["skipped"]) == (12_000, 5000)
    mug = Queries(load_newest(open_blobs(tmp_path / "state"))[1].loop).item("mug")
    assert (mug.title, mug.attributes) == ("Mug", {"price": 4.5})


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_what_is_served_is_what_is_scored(task):
    with seeded(taste_seed(task), task="both", ranking__score_every=1) as loop:
        queries = Queries(loop)
        listed = 0
        for at in range(SEEN, SEEN + 300):  # from the seed's first moment, and past a block's end
            event = taste_stream()[at : at + 1]
            queries.refresh()
            items = [each.item for each in queries.recommend(event["user"][0].as_py(), 60).items]
            rating = queries.predict(event["user"], event["item"]).rating
            processed = loop.process(event)
            np.testing.assert_allclose(rating, processed.predictions, atol=1e-5)
            if (rank := processed.ranks[0]) <= 60:
                assert items[int(rank) - 1] == event["item"][0].as_py()
                listed += 1
        assert listed > 50 and loop.member.weight > 0


def test_the_network_leaves_an_item_on_trial_in_its_place():
    with seeded(taste_seed("ranking"), task="both", ranking__exploration=1) as loop:
        loop.process(taste_stream()[SEEN : SEEN + 300])
        loop.process(detail_events([("fresh", Details("Fresh"))]))
        assert loop.member.weight > 0
        queries = Queries(loop)
        for user in queries.some_users(20):
            assert "fresh" in [each.item for each in queries.recommend(user).items]
