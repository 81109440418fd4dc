"""Servers that hold some shards of a state, and ask each other about the rest."""

from contextlib import ExitStack

import pytest

from driftrec.errors import DriftrecError
from driftrec.serving.access import Access
from driftrec.state.root import Position, TopicProgress
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually
from tests.support.servers import ODD_IDS, USERS, Writer, hide, served, tastes
from tests.support.shards import ids_in, write_shards

[NEAR], [FAR] = ids_in(0, prefix="u"), ids_in(1, prefix="u")
TOKENS = Access(token="secret", read_token="public")


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    root = open_blobs(tmp_path_factory.mktemp("state"))
    write_shards(root)
    return root


@pytest.fixture(scope="module")
def whole(blobs):
    with served(blobs) as client:
        yield client.wait_until_ready()


def beside(stack, blobs, **more):
    """A server of shard 0 that has found one of shard 1, and what stops the latter."""
    inner = stack.enter_context(ExitStack())
    far = inner.enter_context(served(blobs, shards=[1], **more)).wait_until_ready()
    near = stack.enter_context(served(blobs, shards=[0], peers=[str(far.base_url)], **more))
    eventually(lambda: "driftrec_api_shards_down 0" in near.get("/metrics").text)
    return near, inner


def test_a_server_answers_for_every_user_as_one_that_holds_all(blobs, whole):
    users = [NEAR, FAR, *ODD_IDS]
    with ExitStack() as stack:
        near, _ = beside(stack, blobs)
        for user in users:
            asked = {"user": user, "n": 5, "where": '{"categories": {"not": "Drama"}}'}
            assert near.ask("recommendations", **asked) == whole.ask("recommendations", **asked)
            assert near.ask("users", user=user) == whole.ask("users", user=user)
        assert near.ask("recommendations", user=FAR)["strategy"] == "personal"
        pairs = {"pairs": [{"user": user, "item": "i1"} for user in users]}
        expected = whole.post("/v1/predictions", json=pairs).json()["predictions"]
        assert near.post("/v1/predictions", json=pairs).json()["predictions"] == expected
        assert near.ask("shards/history", shard=1) == whole.ask("shards/history", shard=1)
        assert near.get("/v1/shards/history?shard=2").status_code == 422
        status = near.ask("status")
    assert (status["events"], status["users"]) == (len(tastes()), USERS)
    own = [shard["status"]["rmse"] for shard in status["shards"]]
    assert min(own) < status["rmse"] < max(own)


def test_the_users_of_a_shard_that_is_down_get_a_fallback(blobs):
    with ExitStack() as stack:
        near, far = beside(stack, blobs)
        far.close()
        answer = near.ask("recommendations", user=FAR, categories="Drama")
        assert answer["strategy"] == "fallback"
        assert [each["categories"] for each in answer["items"]] == [["Drama"]] * 10
        assert near.ask("recommendations", user=NEAR)["strategy"] == "personal"
        assert near.ask("predictions", user=FAR, item="i1")["fallback"]
        assert "fallback" not in near.ask("predictions", user=NEAR, item="i1")
        assert near.get("/v1/users", params={"user": FAR}).status_code == 503
        assert near.ask("status")["shards"][1] is None
        metrics = near.get("/metrics").text
    assert "driftrec_api_shards_down 1" in metrics
    assert 'driftrec_api_recommendations_total{strategy="fallback"} 1' in metrics


def test_the_read_token_gets_no_more_from_a_peer(blobs):
    with ExitStack() as stack:
        near, _ = beside(stack, blobs, access=TOKENS)
        near.headers["authorization"] = "Bearer public"
        answer = near.ask("recommendations", user=FAR)
        assert answer["strategy"] == "personal"
        assert {each["reason"] for each in answer["items"]} == {None}
        assert near.get(f"/v1/recommendations?user={FAR}&repeats=only").status_code == 403
        assert near.get("/v1/shards/status?shard=1").status_code == 403


def test_a_server_may_start_before_the_trainers_and_ignores_another_state(tmp_path, whole, caplog):
    root = open_blobs(tmp_path)
    with served(root, shards=[0], peers=[str(whole.base_url)]) as early:
        assert early.get("/readyz").status_code == 503
        write_shards(root)
        assert early.wait_until_ready().ask("users", user=NEAR)["known"]
        eventually(lambda: "does not serve this state" in caplog.text)
        assert early.ask("recommendations", user=FAR)["strategy"] == "fallback"


def test_a_hide_holds_for_strangers_while_one_shard_has_no_trainer(tmp_path):
    root = open_blobs(tmp_path)
    writers = write_shards(root)
    with served(root) as client:
        best = client.wait_until_ready().listed()[0]
        writers[1].state.offsets.topics["ratings.driftrec"] = TopicProgress("", [Position(1)])
        writers[1].learn(hide(best))
        eventually(lambda: client.ask("hidden")["items"] == [best])
        assert best not in client.listed()


@pytest.mark.parametrize(
    ("options", "words"), [({"shards": [2]}, "no shard 2"), ({"peers": ["host:80"]}, "takes a URL")]
)
def test_wrong_options_are_refused(blobs, options, words):
    with pytest.raises(DriftrecError, match=words), served(blobs, **options):
        pass


def test_a_state_without_shards_has_none_to_choose(tmp_path):
    blobs = Writer(open_blobs(tmp_path)).learn(tastes(10)).blobs
    with pytest.raises(DriftrecError, match="has no shards"), served(blobs, shards=[0]):
        pass
