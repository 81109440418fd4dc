"""What a page of another origin may do with the API."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from driftrec.kafka.cluster import Cluster
from driftrec.kafka.topics import control_topic
from driftrec.serving.access import Access
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually
from tests.support.servers import Writer, served, tastes


@pytest.fixture
def other_page(browser, tmp_path):
    """A page of another origin than the API's."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other, browser.new_page() as page:
        threading.Thread(target=other.serve_forever, args=[0.02], daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        other.shutdown()
        yield page


def test_a_shop_page_gets_lists_with_the_read_token(other_page, tmp_path):
    blobs = Writer(open_blobs(tmp_path / "state")).learn(tastes()).blobs
    with served(blobs, access=Access("all", read_token="pages")) as client:
        client.wait_until_ready()
        listed, history = other_page.evaluate(
            """(url) => {
                const headers = {Authorization: "Bearer pages", "Content-Type": "application/json"};
                const body = JSON.stringify({user: "u1", n: 3});
                return Promise.allSettled([
                    fetch(`${url}/v1/recommendations`, {method: "POST", body, headers}),
                    fetch(`${url}/v1/users?user=u1`, {headers}),
                ].map(async (response) => (await response).json()));
            }""",
            str(client.base_url).rstrip("/"),
        )
    assert (len(listed["value"]["items"]), history["status"]) == (3, "rejected")


def test_a_page_from_another_origin_cannot_write(other_page, brokers, topic, tmp_path):
    (cluster := Cluster(brokers)).ensure_topic(topic)
    with served(open_blobs(tmp_path / "state"), cluster, topic) as client:
        eventually(lambda: client.put("/v1/hidden", params={"item": "a"}).status_code == 202)
        other_page.evaluate(
            """(url) => {
                const body = JSON.stringify({events: [{user: "u", item: "i"}]});
                const headers = {"Content-Type": "application/json"};
                return Promise.allSettled([
                    fetch(`${url}/v1/events`, {method: "POST", body, mode: "no-cors"}),
                    fetch(`${url}/v1/events`, {method: "POST", body, headers}),
                    fetch(`${url}/v1/users?user=u`, {method: "DELETE"}),
                ]);
            }""",
            str(client.base_url).rstrip("/"),
        )
        refused = re.findall(r'count{route="(\S+)",status="403"} (\d)', client.get("/metrics").text)
        assert dict(refused) == {"/v1/events": "2", "/v1/users": "1"}
    assert cluster.offsets(control_topic(topic), range(1), "latest") == [1]
