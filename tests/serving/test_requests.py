"""No part of a request is ignored, and the read token opens only what a shop's page needs."""

import json
import uuid

import pytest

from driftrec.errors import DriftrecError
from driftrec.events.batch import Kind
from driftrec.kafka.topics import control_topic
from driftrec.serving import middleware
from driftrec.serving.access import Access
from driftrec.store.blobs import open_blobs
from tests.support.deployment import events_in
from tests.support.nesting import DEPTHS, nested_json
from tests.support.servers import Writer, served, tastes

JSON = {"Content-Type": "application/json"}
READER = {"Authorization": "Bearer pages", "Origin": "http://shop.example"}


@pytest.fixture(scope="module")
def topic(cluster):
    name = f"test-{uuid.uuid4().hex}"
    cluster.ensure_topic(name)
    return name


@pytest.fixture(scope="module")
def client(cluster, topic, tmp_path_factory):
    writer = Writer(open_blobs(tmp_path_factory.mktemp("state")), topic=topic).learn(tastes())
    with served(writer.blobs, cluster, topic, access=Access("all", read_token="pages")) as client:
        client.headers["Authorization"] = "Bearer all"
        yield client.wait_until_ready()


@pytest.fixture(scope="module")
def operations(client):
    paths = client.get("/openapi.json").json()["paths"]
    return {(method.upper(), path): each for path in paths for method, each in paths[path].items()}


def refusal(response):
    assert response.status_code == 422, (response.request, response.text)
    return response.json()["detail"]


def test_every_route_refuses_what_it_would_ignore(client, operations, cluster, topic):
    before = events_in(cluster, control_topic(topic))
    repeated = 0
    for (method, path), operation in operations.items():
        parameters = operation.get("parameters", [])
        needed = [(each["name"], "1") for each in parameters if each["required"]]

        def ask(*more, method=method, path=path, needed=needed, **body):
            return client.request(method, path, params=[*needed, *more], **body)

        assert "query.dry_run" in refusal(ask(("dry_run", "true")))
        for each in parameters:
            if "array" not in str(each["schema"]):
                assert "only once" in refusal(ask((each["name"], "1"), (each["name"], "2")))
                repeated += 1
        if "requestBody" in operation:
            assert "body.a: It may" in refusal(ask(content='[{"a": 1, "a": 2}]', headers=JSON))
        else:
            for content in (b'{"dry_run": true}', iter([b'{"dry_run": true}'])):
                assert "no body" in refusal(ask(content=content, headers=JSON))
    assert repeated > 10
    assert "UTF-8" in refusal(client.delete("/v1/users?user=%FF"))
    assert events_in(cluster, control_topic(topic)) == before


@pytest.mark.parametrize(
    ("method", "path", "name", "kind"),
    [
        ("DELETE", "users", "user", Kind.ERASE),
        ("PUT", "hidden", "item", Kind.HIDE),
        ("DELETE", "hidden", "item", Kind.UNHIDE),
    ],
)
def test_a_write_acts_on_every_id(client, cluster, topic, method, path, name, kind):
    response = client.request(method, f"/v1/{path}?{name}=A&{name}=B", json={})
    assert (response.status_code, response.json()) == (202, {"accepted": 2})
    written = events_in(cluster, control_topic(topic))[-2:]
    assert (written[name].to_pylist(), written["kind"].to_pylist()) == (["A", "B"], [kind] * 2)
    assert f"query.{name}" in refusal(client.request(method, f"/v1/{path}"))


def test_a_merge_names_the_visitor_and_the_account(client, cluster, topic):
    assert client.post("/v1/users/merge", json={"visitor": 7, "account": "ann"}).status_code == 202
    [written] = events_in(cluster, control_topic(topic))[-1:].to_pylist()
    assert (written["kind"], written["visitor"], written["user"]) == (Kind.MERGE, "7", "ann")
    client.post("/v1/events", json={"events": [{"user": "bo", "visitor": 8, "item": "i1"}]})
    [written] = events_in(cluster, control_topic(topic))[-1:].to_pylist()
    assert (written["kind"], written["visitor"], written["user"]) == (Kind.RATING, "8", "bo")


def test_a_large_body_is_refused_before_it_is_validated(client):
    keys = dict.fromkeys(map(str, range(300_000)), 0)
    for body, words in (
        (json.dumps(keys), "over 1,000 keys"),
        (json.dumps({"pairs": [keys]}), "over 1,000 keys"),
        (json.dumps({"pairs": [{}] * 200_000}), "over 100,000 objects"),
        ("[" * 10**6, "JSON"),
        ("9" * 10**6, "JSON"),
    ):
        assert words in refusal(client.post("/v1/predictions", content=body, headers=JSON))


def test_bodies_under_way_share_a_limit(client, monkeypatch):
    monkeypatch.setattr(middleware, "MOST_HELD_BYTES", 2**20)
    for size, status in ((2**22, 503), (2**20, 200), (2**20, 200)):
        response = client.post("/v1/recommendations", content=b"{}".ljust(size), headers=JSON)
        assert response.status_code == status


def test_the_read_token_opens_only_lists_predictions_and_items(client, operations):
    opened = {
        (method, path.removeprefix("/v1/"))
        for method, path in operations
        if path.startswith("/v1/")
        and client.request(method, path, headers=READER).status_code != 403
    }
    assert opened == {
        ("GET", "recommendations"),
        ("POST", "recommendations"),
        ("GET", "predictions"),
        ("POST", "predictions"),
        ("GET", "similar"),
        ("GET", "items"),
    }
    for asked, status in (({"user": "u1"}, 200), ({"user": "u1", "repeats": True}, 403)):
        got = client.get("/v1/recommendations", params=asked, headers=READER)
        posted = client.post("/v1/recommendations", json=asked, headers=READER)
        assert (got.status_code, posted.status_code) == (status, status)
    assert "access-control-allow-origin" not in client.get("/v1/recommendations").headers


def test_the_read_token_gets_no_reason_that_names_a_users_item(client):
    def reasons(headers=None, **asked):
        answer = client.get("/v1/recommendations", params=asked, headers=headers).json()
        return [each["reason"] for each in answer["items"]]

    assert any(reason["item"] for reason in reasons(user="u1"))
    assert reasons(READER, user="u1") == [None] * 10
    assert reasons(READER, recent="i1") == reasons(recent="i1")


def test_a_read_token_alone_locks_the_rest():
    access = Access(read_token="pages")
    access.check_address("0.0.0.0")
    assert access.refusal("DELETE", "/v1/users", {b"authorization": b"Bearer "})[0] == 401
    with pytest.raises(DriftrecError, match="must differ"):
        Access("same", read_token="same").check_address("127.0.0.1")


@pytest.mark.parametrize("depth", DEPTHS)
def test_a_deeply_nested_value_is_refused(client, depth):
    for value in nested_json(depth):
        for path, body in (
            ("recommendations", '{"user": %s}'),
            ("recommendations", '{"where": {"a": %s}}'),
            ("recommendations", '{"where": {"a": {"in": %s}}}'),
            ("recommendations", '{"max_per": {"a": %s}}'),
            ("predictions", '{"pairs": [%s]}'),
            ("events", '{"events": [{"user": %s, "item": "i"}]}'),
            ("items", '{"items": [{"item": "i", "attributes": {"a": %s}}]}'),
        ):
            assert refusal(client.post(f"/v1/{path}", content=body % value, headers=JSON))
