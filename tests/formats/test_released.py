"""What driftrec 0.1.0 stored still opens, answers as it did, and goes on learning.

`freeze.py` made the files. The tests with `lists` in their names depend on how items are ranked,
and the others do not.
"""

import json
import re
import struct
import tarfile
import uuid
import zlib
from functools import cache
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from msgspec.structs import replace

import driftrec
from driftrec.models.ranking.history import CURRENT, LIKED
from driftrec.queries.queries import Queries
from driftrec.search_offline.seed import load_seed
from driftrec.serving.replica import Replica
from driftrec.state.root import StateFollower, load_newest
from driftrec.store.blobs import open_blobs
from driftrec.store.format import MANIFESTS, pack
from driftrec.store.loading import read_manifest
from driftrec.store.parts import digest
from infra.services.commands import Command
from tests.formats import released_examples as examples
from tests.formats.released_examples import ERASED, ERASED_LATER, HIDDEN, RELEASED, STATES, USERS

STORED, LEARNED = 1e-4, 2e-3
"""Tolerances. Processors round differently, and learning compounds that."""

NEW_RULES = 0.3
"""By how many stars ratings may differ on average, once `kalman` has learned by today's rules."""
ERROR_RISE = 1.05
"""Those rules learn from which items users choose, and these users choose at random."""

TASKS = ["rating", "ranking"]

RECALL_NOISE = 0.02
"""Two standard errors of a recall over one window."""


@cache
def answers(name):
    text = (RELEASED / f"{name}.json").read_text(encoding="utf-8")
    return json.loads(text, object_hook=as_shown_today)


def as_shown_today(answer):
    """0.1.0 showed a recent item each time, and the rating learner of a stream without ratings."""
    if "recent" in answer:
        newest_first = {each["item"]: each for each in reversed(answer["recent"])}
        answer["recent"] = list(reversed(newest_first.values()))
    if answer.get("rating_scale", True) is None:
        named = answer["hyperparameters"].items()
        answer["hyperparameters"] = {name: value for name, value in named if "." in name}
        answer["tuning"] = [task for task in answer["tuning"] if task != "rating"]
    return answer


def unpack(name, folder):
    with tarfile.open(RELEASED / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def assert_same(given, stored, tolerance=STORED, path="answer"):
    """Today's answer may have further fields."""
    if isinstance(stored, dict):
        for name in stored:
            assert_same(given[name], stored[name], tolerance, f"{path}.{name}")
    elif isinstance(stored, list):
        assert len(given) == len(stored), path
        for place, pair in enumerate(zip(given, stored, strict=True)):
            assert_same(*pair, tolerance, f"{path}[{place}]")
    elif isinstance(stored, float):
        assert given == pytest.approx(stored, rel=tolerance, abs=tolerance), path
    else:
        assert given == stored, path


def run(*arguments):
    with Command(*arguments, "--json") as command:
        return command.result()


def listed(model, user, repeats=True):
    return [each.item for each in model.recommend(user, n=1000, repeats=repeats).items]


def without_scores(answer):
    return json.loads(
        json.dumps(answer),
        object_hook=lambda fields: {name: fields[name] for name in fields.keys() - {"score"}},
    )


def without_recent(facts):
    """Today a low rating is no liking, so learning gives other recent items than it did."""
    return facts | {"users": {user: {"known": f["known"]} for user, f in facts["users"].items()}}


def items_of(entries):
    return {entry["item"] for entry in entries}


def share_listed(model, stored, n):
    """Of the items in the users' stored lists of five, those that are among today's best `n`."""
    kept = [
        item in listed(model, user, repeats=None)[:n]
        for user, answer in stored["for_users"].items()
        for item in items_of(answer["items"])
    ]
    return sum(kept) / len(kept)


def assert_learned_alike(model, stored_facts, stored_lists):
    """Today's ranker learns in another way, so its lists can only be like the stored ones."""
    recall = stored_lists["status"]["window_recall_at_20"]
    assert model.status().window_recall_at_20 > recall - RECALL_NOISE
    assert share_listed(model, stored_lists, 20) > 0.7
    for user, stored in stored_facts["users"].items():
        still_liked = items_of(stored["recent"]) & set(listed(model, user))
        assert still_liked <= {each.item for each in model.user(user).recent}


def assert_near(ratings, stored):
    assert np.nanmean(np.abs(np.array(ratings, float) - np.array(stored, float))) < NEW_RULES


def assert_rates_alike(model, stored):
    """Today's `kalman` learner has other rules, so its ratings can only be like the stored ones."""
    facts = examples.facts(model)
    status = dict(stored["status"])
    for name in ("rmse", "mae", "window_rmse"):
        assert facts["status"][name] < ERROR_RISE * status.pop(name)
    assert facts["status"]["hyperparameters"].keys() == status.pop("hyperparameters").keys()
    for name, column in stored["predicted"].items():
        assert_near(facts["predicted"][name], column)
    assert_same(facts, without_recent(stored) | {"status": status, "predicted": {}}, LEARNED)


def load_with_old_rules(name, folder):
    rules = {"ranking.repeats": False, "ranking.liked_from": 4 if name == "python" else None}
    return driftrec.Recommender.load(unpack(name, folder) / "state", rules)


@pytest.fixture
def model(name, tmp_path):
    with driftrec.Recommender.load(unpack(name, tmp_path) / "state") as model:
        yield model


@pytest.mark.parametrize("name", STATES)
class TestState:
    def test_gives_its_ratings_users_and_items(self, name, model):
        assert_same(examples.facts(model), answers(name)["facts"])

    def test_gives_its_lists_under_its_rules(self, name, tmp_path):
        stored = answers(name)["lists"]
        with load_with_old_rules(name, tmp_path) as model:
            given = examples.lists(model)
            assert share_listed(model, stored, 5) > 0.85
        assert_same(given, {part: stored[part] for part in ("status", "similar")})
        assert_same(given["for_recent"], without_scores(stored["for_recent"]))
        assert_same(given["for_users"]["nobody"], without_scores(stored["for_users"]["nobody"]))

    def test_lists_what_a_user_has_had_unless_it_was_rated(self, name, model):
        had = items_of(answers(name)["facts"]["users"]["u0"]["recent"]) - {HIDDEN}
        assert had
        assert had & set(listed(model, "u0", repeats=None)) == (had if name == "clicks" else set())
        assert had.isdisjoint(listed(model, "u0", repeats=False))

    def test_goes_on_learning_ratings(self, name, model, tmp_path):
        predictions = examples.learn_later_events(model, tmp_path)
        stored = answers(name)
        if "factor_variance" in model.status().hyperparameters:
            assert_near(predictions, stored["later_predictions"])
            assert_rates_alike(model, stored["later_facts"])
        else:
            assert_same(predictions, stored["later_predictions"], LEARNED)
            assert_same(examples.facts(model), without_recent(stored["later_facts"]), LEARNED)

    def test_goes_on_learning_lists(self, name, tmp_path):
        with load_with_old_rules(name, tmp_path) as model:
            examples.learn_later_events(model, tmp_path)
            assert_learned_alike(model, answers(name)["later_facts"], answers(name)["later_lists"])

    def test_keeps_its_hidden_item_out_until_it_is_unhidden(self, name, model):
        assert HIDDEN not in listed(model, "u0")
        model.unhide(HIDDEN)
        assert HIDDEN in listed(model, "u0")

    def test_still_drops_an_erased_users_earlier_events(self, name, model):
        model.learn([ERASED, "newcomer"], "é2", 5, 1_700_000_000)
        assert not model.user(ERASED).known
        assert model.user("newcomer").known

    def test_is_copied_whole_into_todays_format(self, name, model, tmp_path):
        with Command("state", "copy", tmp_path / "state", tmp_path / "copy") as command:
            assert command.wait() == 0, command.log
        with driftrec.Recommender.load(tmp_path / "copy") as copy:
            assert_same(examples.facts(copy), answers(name)["facts"])
            assert examples.lists(copy) == examples.lists(model)


# A seed's network is blended with the scores, whose scale is another today.
@pytest.mark.parametrize("name", [name for name in STATES if name != "seeded-ranking"])
def test_only_counting_a_recent_item_once_changes_the_lists(name, tmp_path, monkeypatch):
    monkeypatch.setattr("driftrec.state.ranker_from_1.LIKED", LIKED | CURRENT)
    with load_with_old_rules(name, tmp_path) as model:
        assert_same(examples.lists(model), without_scores(answers(name)["lists"]))


def test_reading_a_state_leaves_its_files_as_they_were(tmp_path):
    state = unpack("ratings", tmp_path) / "state"
    before = {path: path.read_bytes() for path in state.iterdir()}
    shown = run("state", "show", state)
    assert shown["events"] == answers("ratings")["facts"]["status"]["events"]
    assert shown["erasures_to_purge"] == 1
    assert {path: path.read_bytes() for path in state.iterdir()} == before


def test_a_replica_and_a_standby_follow_a_delta_of_format_1(tmp_path):
    blobs = open_blobs(str(unpack("ratings", tmp_path) / "state"))
    after = read_manifest(blobs)
    chain = after.chains[-1]
    before = replace(after, chains=[chain._replace(last=chain.base)], stamp=chain.stamp)
    manifest = tmp_path / "state" / f"{MANIFESTS[0]}.driftrec"
    released = manifest.read_bytes()
    manifest.write_bytes(pack(before))
    replica = Replica(blobs)
    standby = StateFollower(blobs, announce=False)
    replica._follower.poll()
    standby.poll()
    loops = replica.ask(lambda queries: queries.loop), standby.root.loop
    earlier = [replica.ask(Queries.recommend, user) for user in USERS]

    manifest.write_bytes(released)
    assert replica._follower.poll() and standby.poll()
    assert (replica.ask(lambda queries: queries.loop), standby.root.loop) == loops
    assert digest(standby.root) == digest(load_newest(blobs, announce=False)[1])
    with driftrec.Recommender.load(tmp_path / "state") as loaded:
        expected = [loaded.recommend(user) for user in USERS]
    assert [replica.ask(Queries.recommend, user) for user in USERS] == expected != earlier


@pytest.mark.parametrize("task", TASKS)
class TestSeed:
    @pytest.fixture
    def seed(self, task, tmp_path):
        return unpack(f"seed-{task}", tmp_path) / "seed"

    def test_gives_its_predictions(self, task, seed):
        predicted = load_seed(seed).predict(*examples.pairs())
        assert_same(predicted.tolist(), answers(f"seed-{task}")["predicted"])

    def test_starts_a_stream(self, task, seed):
        report = run("evaluate", seed.parent / "all.parquet", "--from-seed", seed)
        stored = answers(f"seed-{task}")["report"]
        assert_same(report, {name: stored[name] for name in ("events", "resumed_from")})
        for name in ("rmse", "mae"):
            assert report[name] is stored[name] is None or report[name] < ERROR_RISE * stored[name]
        assert report["seed"]["skipped"] == stored["seed"]["skipped"]


def test_a_search_is_extended_in_its_folder(tmp_path):
    seed = unpack("seed-rating", tmp_path) / "seed"
    trials = (seed / "trials.jsonl").read_text().splitlines()
    options = answers("seed-rating")["search_options"]
    run("search", tmp_path / "source.parquet", "--out", seed, *options, "--trials", 3)
    assert (seed / "trials.jsonl").read_text().splitlines()[:-1] == trials


@pytest.fixture(scope="module")
def taught_by_messages(brokers, tmp_path_factory):
    folder = unpack("messages", tmp_path_factory.mktemp("messages"))
    topic = f"test-{uuid.uuid4().hex}"
    examples.create_topic(brokers, topic)
    for name, kinds in (
        (topic, examples.EVENT_MESSAGES),
        (f"{topic}.driftrec", examples.CONTROL_MESSAGES),
    ):
        examples.send(brokers, name, [(folder / f"{kind}.arrow").read_bytes() for kind in kinds])
    old_rules = "--set", "ranking.repeats=false", "--set", "ranking.liked_from=none"
    examples.train_to_the_end(brokers, topic, folder / "state", *old_rules)
    with driftrec.Recommender.load(folder / "state") as model:
        yield model


def test_each_kind_of_message_has_its_effect(taught_by_messages):
    assert_rates_alike(taught_by_messages, answers("messages")["facts"])


def test_the_messages_give_their_lists(taught_by_messages):
    stored = answers("messages")
    assert_learned_alike(taught_by_messages, stored["facts"], stored["lists"])


def move_to_topic(state, replacements):
    """Rewrites the names and ids of the topics in a state of format 1, and nothing else.

    Kafka draws a topic's id, and a trainer refuses a topic whose id is not the one in its state.
    """
    header = struct.Struct("<8sII")
    for path in state.iterdir():
        blob = path.read_bytes()
        magic, version, _ = header.unpack_from(blob)
        body = blob[header.size :]
        for old, new in replacements:
            assert len(old) == len(new)
            body = body.replace(old.encode(), new.encode())
        path.write_bytes(header.pack(magic, version, zlib.crc32(body)) + body)


def asker(server):
    """Returns a function that gives the server's answer, or None while it has no model."""
    url = server.until(lambda: re.findall(r"Serving at (\S+)", server.log))[0].rstrip("/")

    def ask(route, **query):
        try:
            with build_opener(ProxyHandler({})).open(f"{url}/v1/{route}?{urlencode(query)}") as r:
                return json.load(r)
        except HTTPError as error:
            error.close()
            if error.code != 503:
                raise
            return None

    return ask


def assert_serves(server, ask, stored, compare_ratings):
    events = stored["status"]["events"]
    server.until(lambda: (ask("status") or {}).get("events") == events)
    users, items = examples.pairs()
    served = [ask("predictions", user=u, item=i) for u, i in zip(users, items, strict=True)]
    for name, column in stored["predicted"].items():
        compare_ratings([each[name] for each in served], column)
    assert_same({user: ask("users", user=user) for user in USERS}, stored["users"])
    assert_same({item: ask("items", item=item) for item in stored["items"]}, stored["items"])


def test_train_carries_a_state_on_while_serve_follows_it(brokers, topic, tmp_path):
    state = unpack("ratings", tmp_path) / "state"
    stored = answers("ratings")
    ids = examples.create_topic(brokers, topic)
    move_to_topic(state, [(stored["topic"], topic), *zip(stored["topic_ids"], ids, strict=True)])
    # The topics get the messages that the state has learned, so that its offsets are true.
    for name, copies in ((topic, "events"), (f"{topic}.driftrec", "control")):
        paths = sorted((tmp_path / copies).iterdir())
        examples.send(brokers, name, [path.read_bytes() for path in paths])
    examples.send(brokers, topic, [(tmp_path / "later.arrow").read_bytes()])

    with Command("serve", "--state", state, "--port", 0) as server:
        ask = asker(server)
        assert_serves(server, ask, stored["facts"], assert_same)
        assert not ask("users", user=ERASED_LATER)["known"]
        report = examples.train_to_the_end(brokers, topic, state)
        assert_serves(server, ask, without_recent(stored["later_facts"]), assert_near)

    assert report["resumed_from"] == stored["facts"]["status"]["events"]
    assert run("state", "show", state)["erasures_to_purge"] == 0
    with driftrec.Recommender.load(state) as model:
        assert_rates_alike(model, stored["later_facts"])
