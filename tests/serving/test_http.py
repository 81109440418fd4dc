"""A read-only server on a directory: its answers, limits and access rules."""

import subprocess
import sys
import threading
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families

from driftrec.errors import DriftrecError
from driftrec.events.batch import make_batch
from driftrec.queries.queries import Queries
from driftrec.serving.access import Access
from driftrec.serving.replica import Replica
from driftrec.serving.schemas import MAX_BODY_BYTES
from driftrec.state.root import load_newest
from driftrec.store import loading
from driftrec.store.blobs import open_blobs
from driftrec.store.parts import Update, digest
from infra.services.commands import eventually
from tests.support.servers import ODD_IDS, Writer, served, tastes, titles

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    odd = make_batch((*ODD_IDS, "7"), (*ODD_IDS, "007"), [5.0] * (len(ODD_IDS) + 1))
    return Writer(open_blobs(tmp_path_factory.mktemp("state"))).learn(titles(), tastes(), odd)


@pytest.fixture(scope="module")
def client(writer):
    with served(writer.blobs) as client:
        yield client.wait_until_ready()


def test_a_replica_answers_as_the_trainer_would_by_either_method(client, writer):
    asked = {"user": "u1", "n": 3, "exclude": ["i1", "i5"], "categories": ["Drama", "Horror"]}
    asked |= {"min_rating": 1.5, "repeats": True, "recent": ["i9"]}
    expected = Queries(writer.state.loop).recommend(**asked).items
    answer = client.ask("recommendations", **asked)
    assert answer == client.post("/v1/recommendations", json=asked).json()
    assert answer["strategy"] == "personal"
    assert answer["items"] == [asdict(each) | {"categories": ["Drama"]} for each in expected]
    assert len(expected) == 3


def test_predictions_come_in_order_with_an_interval(client, writer):
    pairs = [{"user": "u1", "item": "i1"}, {"user": "u1", "item": "i2"}, {"user": 99, "item": 5}]
    *known, unknown = client.post("/v1/predictions", json={"pairs": pairs}).json()["predictions"]
    expected = Queries(writer.state.loop).predict(pa.array(["u1"] * 2), pa.array(["i1", "i2"]))
    assert [each["rating"] for each in known] == expected.rating.tolist()
    assert known[1] == client.ask("predictions", **pairs[1])
    assert unknown["user"] == "99"
    assert 1 <= unknown["low"] < unknown["rating"] < unknown["high"] <= 5
    assert client.post("/v1/predictions", json={"pairs": []}).json() == {"predictions": []}


@pytest.mark.parametrize("id_", ODD_IDS, ids=range(len(ODD_IDS)))
def test_any_id_works(client, id_):
    assert client.ask("recommendations", user=id_)["strategy"] == "personal"
    assert client.listed(candidates=id_) == [id_]
    assert client.ask("users", user=id_)["recent"][0]["item"] == id_
    assert len(client.listed("similar", item=id_)) == 10


def test_ids_are_text(client):
    answer = client.post("/v1/recommendations", json={"candidates": [7, "007"]}).json()
    is_known = {each["item"]: each["reason"]["source"] != "candidate" for each in answer["items"]}
    assert is_known == {"007": True, "7": False}
    assert client.post("/v1/recommendations", json={"user": 7}).json()["strategy"] == "personal"


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("recommendations?n=0", None, "query.n"),
        ("recommendations?n=1001", None, "1000"),
        ("recommendations?category=Drama", None, "query.category"),
        ("recommendations?min_rating=nan", None, "finite"),
        ("recommendations?user=" + "x" * 1025, None, "1024"),
        ("similar", None, "query.item"),
        ("recommendations", '{"user": "\\ud800"}', "body.user"),
        ("recommendations", '{"\\ud800": 1}', "body"),
        ("recommendations", '{"user": true}', "body.user"),
        ("recommendations", '{"recent": [%s1]}' % ("1," * 10_000), "10000"),
        ("recommendations", "{", "JSON"),
        ("events", '{"events": [{"user": 1, "item": 2, "rating": NaN}]}', "finite"),
        ("events", '{"events": [{"user": 1, "item": 2, "timestamp": "soon"}]}', "Entry 0: the t"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_explained(client, path, body, words):
    response = client.request("POST" if body else "GET", f"/v1/{path}", content=body, headers=JSON)
    assert response.status_code == 422
    assert words in response.json()["detail"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_is_refused(client, chunked):
    for size, status in ((MAX_BODY_BYTES, 200), (MAX_BODY_BYTES + 1, 413)):
        body = b"{}".ljust(size)
        content = iter([body]) if chunked else body
        assert (
            client.post("/v1/recommendations", content=content, headers=JSON).status_code == status
        )


def test_without_kafka_it_is_read_only(client):
    response = client.delete("/v1/users", params={"user": "u1"})
    assert (response.status_code, "read-only" in response.text) == (403, True)
    status = client.ask("status")
    assert (status["lag_messages"], status["kafka_reachable"]) == (None, None)
    assert (status["events"], status["rating_scale"]) == (6008, [1, 5])


def test_metrics_count_strategies_and_time_routes(client):
    def samples():
        families = text_string_to_metric_families(client.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    before = samples()
    client.ask("recommendations", recent="i1")
    client.get("/v1/users/u1")
    grown = {key: value - before.get(key, 0) for key, value in samples().items()}
    assert grown["driftrec_api_recommendations_total", "recent_items"] == 1
    assert grown["driftrec_api_recommendations_total", "personal"] == 0
    assert grown["driftrec_api_request_seconds_count", "/v1/recommendations", "200"] == 1
    assert grown["driftrec_api_request_seconds_count", "other", "404"] == 1


def test_openapi_describes_parameters_and_answers(client):
    described = client.get("/openapi.json").json()
    parameters = described["paths"]["/v1/recommendations"]["get"]["parameters"]
    assert {p["name"]: p["schema"] for p in parameters}["n"]["maximum"] == 1000
    assert "strategy" in described["components"]["schemas"]["Recommendations"]["properties"]


TOKEN = Access(token="s3cret")
OPEN = Access(open=True)
BEARER = {"Authorization": "Bearer s3cret"}
REBOUND = {"Host": "other.example", "Origin": "http://other.example"}


@pytest.mark.parametrize(
    ("access", "cases"),
    [
        (
            Access(hosts=("Trusted.example",)),
            [
                ({}, 200, 200),
                ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200, 200),
                ({"Host": "[::1]:1"}, 200, 200),
                ({"Host": "trusted.example:1"}, 200, 200),
                ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 200, 403),
                ({"Origin": "null"}, 200, 403),
                ({"Sec-Fetch-Site": "cross-site"}, 200, 403),
                ({"Host": "localhost.other.example"}, 403, 403),
                (REBOUND, 403, 403),
            ],
        ),
        (
            TOKEN,
            [
                ({}, 401, 401),
                ({"Authorization": "Bearer s3cre"}, 401, 401),
                (BEARER | {"Host": "api"}, 200, 200),
                (BEARER | {"Origin": "http://other.example"}, 200, 403),
            ],
        ),
        (OPEN, [({"Host": "api"}, 200, 200), (REBOUND, 403, 403)]),
    ],
)
def test_who_may_read_and_who_may_post(writer, access, cases):
    with served(writer.blobs, access=access) as client:
        client.wait_until_ready()
        for headers, *expected in cases:
            read = client.get("/v1/recommendations", headers=headers)
            posted = client.post("/v1/recommendations", headers=headers, json={})
            assert [read.status_code, posted.status_code] == expected, headers


def test_a_form_cannot_post(client):
    for headers in ({"Content-Type": "text/plain"}, {}):
        response = client.post("/v1/events", content='{"events": []}', headers=headers)
        assert (response.status_code, "Content-Type" in response.text) == (422, True)


def test_another_address_needs_a_token_or_plain_words():
    for host in ("0.0.0.0", "::", "", "api.example"):
        with pytest.raises(DriftrecError, match="DRIFTREC_TOKEN"):
            Access(token="").check_address(host)
        TOKEN.check_address(host)
        OPEN.check_address(host)


def test_a_port_in_use_is_a_short_error(client, tmp_path):
    command = "serve", "--state", tmp_path, "--port", str(client.base_url.port)
    done = subprocess.run([sys.executable, "-m", "driftrec", *command], capture_output=True)
    assert done.returncode == 1
    assert done.stderr.startswith(b"Error: Cannot listen on 127.0.0.1")


def test_it_waits_for_a_first_checkpoint_and_then_follows(tmp_path):
    with served(open_blobs(tmp_path / "state")) as client:
        codes = [client.get(path).status_code for path in ("/healthz", "/readyz", "/v1/status")]
        assert codes == [200, 503, 503]
        writer = Writer(open_blobs(tmp_path / "state")).learn(tastes())
        first = client.wait_until_ready().listed(user="u1")[0]
        writer.learn(make_batch(["u1"], [first], [5.0]))
        eventually(lambda: first not in client.listed(user="u1"))


@pytest.mark.parametrize("fails", [False, True])
def test_no_answer_comes_from_half_a_delta(tmp_path, monkeypatch, fails):
    writer = Writer(open_blobs(tmp_path)).learn(tastes())
    replica = Replica(open_blobs(tmp_path))
    halfway = threading.Event()
    stop = threading.Event()

    class SlowUpdate(Update):
        def __init__(self, root, parts):
            super().__init__(root, parts)
            self.steps = [Update(root, [part]) for part in parts]

        def apply(self, mark=False):
            for step in self.steps:
                step.apply(mark)
                if mark:
                    halfway.set()
                    stop.wait(0.005)
                    if fails:
                        raise MemoryError

    def whole_state():
        try:
            return replica.ask(lambda queries: digest(queries.loop))
        except DriftrecError:
            return None

    monkeypatch.setattr(loading, "Update", SlowUpdate)
    (following := threading.Thread(target=replica.follow, args=[stop])).start()
    try:
        eventually(lambda: replica.ready)
        writer.learn(make_batch(["new"] * 3, ["i1", "i2", "new"], np.full(3, 5.0)))
        assert halfway.wait(120)
        assert eventually(whole_state) == digest(load_newest(writer.blobs)[1].loop)
    finally:
        stop.set()
        following.join()
