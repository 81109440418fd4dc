"""The live page, in Chromium."""

import re
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from driftrec.events.batch import joined, make_batch
from driftrec.events.details import Details, detail_events
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.topics import control_topic
from driftrec.producers.control import ControlWriter
from driftrec.serving.access import Access
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually
from tests.support.servers import ODD_IDS, Writer, served, tastes, titles, training

MARKUP = ODD_IDS[3]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("install chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a server's page. It must raise no error, and ask no other server for anything."""

    @contextmanager
    def visit(client):
        url = str(client.base_url)
        faults = []
        with browser.new_page() as page:
            page.set_default_timeout(60_000)
            page.on("pageerror", faults.append)
            page.on("dialog", faults.append)
            page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
            page.on("console", lambda line: "Security" in line.text and faults.append(line.text))
            page.goto(url)
            yield page
        assert not faults

    return visit


def pick(page, user):
    page.get_by_label("User", exact=True).fill(user)
    page.get_by_role("button", name="Show").click()


def test_rating_an_item_changes_the_list(visit, brokers, topic, tmp_path):
    (cluster := Cluster(brokers)).ensure_topic(topic)
    ControlWriter(cluster, topic).write(joined([titles(), tastes()]))
    with (
        training(open_blobs(tmp_path), cluster, topic),
        served(open_blobs(tmp_path), cluster, topic) as client,
        visit(client) as page,
    ):
        expect(page.locator("#events")).to_have_text("6,000")
        page.get_by_role("button", name="New user").click()
        expect(page.locator("#strategy")).to_have_text("trending")
        names = page.locator("#list .name")
        first = names.first.inner_text()
        page.get_by_role("button", name=f"Rate {first}: 5").click()
        expect(page.locator("#events")).to_have_text("6,001")
        page.mouse.move(0, 0)
        expect(page.locator("#strategy")).to_have_text("personal")
        expect(page.locator("#recent")).to_have_text(f"Last liked: {first}")
        user = page.get_by_label("User", exact=True).input_value()
        listed = [each["title"] for each in client.ask("recommendations", user=user)["items"]]
        expect(names).to_have_text(listed)
        assert first not in listed


def test_charts_show_the_error_with_its_drifts_and_tuning(visit, tmp_path):
    calm = tastes(60_000)
    shifted = tastes(20_000, random_seed=1)
    shifted = make_batch(shifted["user"], shifted["item"], 6 - shifted["rating"].to_numpy())
    writer = Writer(open_blobs(tmp_path), {"task": "rating", "tuner.enabled": True})
    loop = writer.learn(calm, shifted).state.loop
    loop.close()
    assert loop.drifts
    assert loop.decisions
    with served(writer.blobs) as client, visit(client) as page:
        expect(page.locator("#error-chart .legend")).to_contain_text("drift")
        traces = page.evaluate("document.getElementById('error-chart').data")
        drawn = {trace["name"]: trace for trace in traces}
        assert drawn["driftrec"]["y"] == client.ask("history")["rmse"]["learner"]
        assert drawn["drift"]["x"][::3] == loop.drifts
        marks = sorted(drawn["retuned"]["x"] + drawn["settings kept"]["x"])
        assert marks == [decision.at for decision in loop.decisions]
        expect(page.locator("#recall-chart")).to_be_hidden()
        expect(page.locator("#pace")).to_have_text("0 events a second")
        expect(page.locator("#list button").first).to_be_disabled()


def test_a_locked_page_takes_the_token_and_shows_markup_as_text(visit, tmp_path):
    clicks = make_batch([MARKUP, "other"], [MARKUP, "titled"], [None, None])
    described = detail_events([("titled", Details(MARKUP, ["<b>bold</b>"]))])
    blobs = Writer(open_blobs(tmp_path), {"ranking.repeats": False}).learn(clicks, described).blobs
    with served(blobs, access=Access(token="s3cret")) as client, visit(client) as page:
        for token, health in (("wrong", "That token is wrong"), ("s3cret", "Live")):
            page.get_by_label("This server needs its token.").fill(token)
            page.get_by_role("button", name="Continue").click()
            expect(page.locator("#health")).to_have_text(health)
        pick(page, MARKUP)
        expect(page.locator("#recent")).to_have_text(f"Last liked: Item {MARKUP}")
        expect(page.locator("#list .name")).to_have_text([MARKUP])
        expect(page.locator("#list .about")).to_have_text(["<b>bold</b>"])
        expect(page.locator("#list button")).to_have_text(["Like"])
        expect(page.locator("#error-chart")).to_be_hidden()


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
