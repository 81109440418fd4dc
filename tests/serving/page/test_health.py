"""What the page says while the server starts, is locked, hangs, or has lost Kafka or the store."""

import re
from contextlib import ExitStack

import numba
from playwright.sync_api import expect

from driftrec.events.batch import make_batch
from driftrec.events.details import Details, detail_events
from driftrec.kafka.cluster import Cluster
from driftrec.serving.access import Access
from driftrec.store.blobs import open_blobs
from tests.support.servers import ODD_IDS, Writer, served, tastes, titles

MARKUP = ODD_IDS[3]


def test_a_server_starts_hangs_and_stops(visit, tmp_path):
    with ExitStack() as server, visit(server.enter_context(served(open_blobs(tmp_path)))) as page:
        health = page.locator("#health")
        expect(page.locator("#start-step")).to_have_text("Waiting for the first model")
        numba.njit(lambda: 0)()
        expect(page.locator("#start-step")).to_have_text("Compiling for this machine")
        expect(page.locator("#start-count")).to_have_text(re.compile(r"1 function in \d+ s so far"))
        expect(health).to_have_text("Starting")
        expect(health).not_to_contain_class("bad")
        Writer(open_blobs(tmp_path)).learn(titles(), tastes())
        expect(health).to_have_text("Live")
        expect(page.locator("#starting")).to_be_hidden()

        unanswered = []
        page.route("**/v1/status?", lambda route: unanswered.append(route), times=1)
        expect(health).to_have_text("No answer", timeout=20_000)  # the request ends after 30 s
        unanswered[0].continue_()
        expect(health).to_have_text("Live")
        expect(page.locator("#age")).to_have_text(re.compile(r"\d"))

        server.close()
        expect(page.locator("#banner")).to_contain_text("not answering. What you see is from")
        expect(page.locator("#age")).to_have_text("\N{EN DASH}")
        expect(page.locator("#pace")).to_have_text("not known")
        expect(page.locator("#events")).to_have_text("6,000")


def test_lists_go_on_while_the_store_and_kafka_are_away(visit, local_kafka, local_redis, topic):
    redis = local_redis("--appendonly", "yes")
    (cluster := Cluster(local_kafka.address)).ensure_topic(topic)
    Writer(open_blobs(redis.address), topic=topic).learn(titles(), tastes())
    with served(open_blobs(redis.address), cluster, topic) as client, visit(client) as page:
        health, banner = page.locator("#health"), page.locator("#banner")
        button = page.locator("#list button").first
        expect(health).to_have_text("Live")
        expect(button).to_be_enabled()
        with local_kafka.outage():
            with redis.outage():
                expect(health).to_have_text("The store is away")
                expect(banner).to_contain_text("Lists come from the last model")
                page.get_by_label("User", exact=True).fill("u1")
                expect(page.locator("#strategy")).to_have_text("personal")
            expect(health).to_have_text("Kafka is away")
            expect(banner).not_to_contain_text("last model")
            expect(button).to_be_disabled()
            button.click(force=True)
            expect(page.locator("#note")).to_have_text("Nothing can be rated while Kafka is away.")
            page.get_by_label("User", exact=True).fill("")
            expect(page.locator("#strategy")).to_have_text("trending")
        expect(health).to_have_text("Live")
        expect(banner).to_be_hidden()
        button.click()
        expect(page.locator("#note")).to_contain_text("Saved for you")


def test_a_locked_page_takes_the_token_and_shows_markup_as_text(visit, tmp_path):
    clicks = make_batch([MARKUP, "other"], [MARKUP, "titled"], [None, None])
    described = detail_events([("titled", Details(MARKUP, ["<b>bold</b>"]))])
    blobs = Writer(open_blobs(tmp_path), {"ranking.repeats": False}).learn(clicks, described).blobs
    with served(blobs, access=Access(token="s3cret")) as client, visit(client) as page:
        for token, health in (("wrong", "That token is wrong"), ("s3cret", "Live")):
            page.get_by_label("This server needs its token.").fill(token)
            page.get_by_role("button", name="Continue").click()
            expect(page.locator("#health")).to_have_text(health)
        page.get_by_label("User", exact=True).fill(MARKUP)
        expect(page.locator("#whose")).to_have_text(MARKUP)
        expect(page.locator("#recent")).to_have_text(f"Item {MARKUP}")
        expect(page.locator("#list .name")).to_have_text([MARKUP])
        expect(page.locator("#list .about")).to_have_text(["<b>bold</b>"])
        expect(page.locator("#list button")).to_have_text(["Like"])
        expect(page.locator("#error-chart")).to_be_hidden()
        expect(page.locator("#category option")).to_have_text(["All categories", "<b>bold</b>"])
        page.get_by_label("Find a title").fill("onerror")
        expect(page.locator("#found .name")).to_have_text([MARKUP])
