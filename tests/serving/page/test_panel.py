"""Finding, rating and choosing a user, with a trainer behind the page."""

import uuid

import pytest
from playwright.sync_api import expect

from driftrec.events.batch import joined
from driftrec.kafka.cluster import Cluster
from driftrec.producers.control import ControlWriter
from driftrec.sources import open_source
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually
from tests.serving.page.steps import amend, find_and_rate
from tests.support.servers import GENRES, Writer, served, settings_with, tastes, titles, training


@pytest.fixture(scope="module")
def cluster(brokers):
    return Cluster(brokers)


@pytest.fixture(scope="module")
def client(cluster, tmp_path_factory):
    topic = f"test-{uuid.uuid4().hex}"
    state = tmp_path_factory.mktemp("state")
    cluster.ensure_topic(topic)
    ControlWriter(cluster, topic).write(joined([titles(), tastes()]))
    with (
        training(open_blobs(state), cluster, topic),
        served(open_blobs(state), cluster, topic) as client,
    ):
        eventually(lambda: client.wait_until_ready().ask("status")["events"] == 6000)
        yield client


@pytest.fixture(scope="module")
def open_page(visit, client):
    with visit(client) as page:
        yield page


@pytest.fixture
def page(open_page):
    """It shows a new guest."""
    page = open_page
    page.get_by_label("User", exact=True).fill("")
    page.get_by_label("Find a title").fill("")
    page.get_by_role("button", name="Start again").click()
    expect(page.locator("#list li")).to_have_count(10)
    yield page
    page.unroute_all(behavior="ignoreErrors")


@pytest.fixture
def sent(page):
    """The events that the page has posted."""
    events = []

    def note(request):
        if "/v1/events" in request.url:
            events.extend(request.post_data_json["events"])

    page.on("request", note)
    yield events
    page.remove_listener("request", note)


def first_row(page):
    """Its title, and its button for the top rating."""
    title = page.locator("#list .name").first.inner_text()
    return title, page.locator("#list").get_by_role("button", name=f"Rate {title}: 5")


def listed(page, title):
    return page.locator("#list .name").get_by_text(title, exact=True)


def test_a_guest_finds_and_rates_a_genre_gets_more_of_it_and_is_kept(page, client):
    expect(page.locator("#whose")).to_have_text("you")
    expect(page.locator("#strategy")).to_have_text("trending")
    guest = page.locator("#guest-id").inner_text()
    assert not client.ask("users", user=guest)["known"]
    horror = [102, 106, 110, 114, 118]
    for number in horror:
        find_and_rate(page, f"{number} FÍLM", f"Film {number}", 5)
    describe = {"items": [{"item": "i118", "title": "Film 118, recut"}]}
    client.post("/v1/items", json=describe).raise_for_status()
    expect(page.locator("#found .name")).to_have_text(["Film 118, recut"])
    expect(page.locator("#taste")).to_have_text("and like mostly Horror")
    eventually(lambda: len(client.ask("users", user=guest)["recent"]) == 5)
    page.reload()
    expect(page.locator("#guest-id")).to_have_text(guest)
    expect(page.locator("#recent li")).to_have_text([f"Film {n}5" for n in reversed(horror)])
    expect(page.locator("#strategy")).to_have_text("personal")
    answer = client.ask("recommendations", user=guest)["items"]
    expect(page.locator("#list .name")).to_have_text([each["title"] for each in answer])
    assert page.locator("#list .about").all_inner_texts().count("Horror") > 5

    expect(page.locator("#category option")).to_have_text(["All categories", *GENRES])
    page.get_by_label("Category").select_option("Western")
    expect(page.locator("#list .about")).to_have_text(["Western"] * 10)
    page.get_by_label("Category").select_option("")

    client.delete("/v1/users", params={"user": guest}).raise_for_status()
    expect(page.locator("#recent li")).to_have_count(0)


def test_a_rating_goes_to_the_user_in_the_field_and_a_failed_look_up_shows_nobody(page, sent):
    field = page.get_by_label("User", exact=True)
    field.fill("u1")
    expect(page.locator("#recent li")).to_have_count(16)
    field.fill("just typed")
    expect(page.locator("#whose")).to_have_text("just typed")
    expect(page.locator("#no-recent")).to_have_text("No events from this user yet.")
    expect(page.locator("#warning")).to_be_visible()
    title, button = first_row(page)
    button.click()
    expect(page.locator("#note")).to_have_text(f"Saved for just typed: {title}, rated 5.")
    assert [event["user"] for event in sent] == ["just typed"]

    field.fill("u1")
    expect(page.locator("#recent li")).to_have_count(16)
    page.route("**/v1/users?*", lambda route: route.abort())
    field.fill("u2")
    expect(page.locator("#list-message")).to_contain_text("The look-up failed.")
    expect(page.locator("#list li, #recent li")).to_have_count(0)
    expect(page.locator("#taste")).to_be_empty()


def test_a_double_click_rates_once_and_the_list_follows_under_a_resting_pointer(page, sent):
    title, button = first_row(page)
    late = []
    page.route("**/v1/events?", lambda route: late.append(route) or route.fulfill(json={}), times=1)
    button.dblclick()
    expect(listed(page, title)).to_have_count(0)
    page.mouse.down(click_count=3)  # it lands on the next row
    page.mouse.up(click_count=3)
    page.wait_for_timeout(2100)  # as if checkpoints were rare
    assert len(sent) == 1
    page.request.fetch(late[0].request)
    expect(page.locator("#strategy")).to_have_text("personal")


def test_the_keyboard_keeps_its_place_and_a_held_key_rates_once(page, sent):
    title, button = first_row(page)
    button.focus()
    page.keyboard.down("Enter")
    expect(listed(page, title)).to_have_count(0)
    focused = page.locator("#list button:focus")
    expect(focused).to_have_text("5")
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect(page.locator("#strategy")).to_have_text("personal")
    expect(focused).to_have_text("5")
    assert len(sent) == 1


def test_a_rating_without_an_answer_is_not_called_lost(page):
    note = page.locator("#note")
    title, button = first_row(page)
    refusal = {"status": 422, "json": {"detail": "It is wrong."}}
    page.route("**/v1/events?", lambda route: route.fulfill(**refusal), times=1)
    button.click()
    expect(note).to_have_text(f"Not saved: {title}, rated 5. It is wrong.")
    expect(button).to_have_attribute("aria-pressed", "false")

    late = []
    page.route("**/v1/events?", lambda route: late.append(route) or route.abort("timedout"))
    button.click()
    expect(note).to_contain_text(f"Not confirmed: {title}, rated 5. It may have been saved")
    expect(note).to_be_in_viewport(ratio=1)
    page.request.fetch(late[0].request)
    expect(note).to_have_text(f"Saved for you: {title}, rated 5.")
    expect(listed(page, title)).to_have_count(0)


def test_reasons_are_in_plain_words(page):
    reasons = {
        ("own", None, None): "They have had this before",
        ("covisits", "i1", "<b>Up</b>"): "People who chose <b>Up</b> also chose this",
        ("embedding", "i1", "Up"): "Fits their taste, like Up",
        ("embedding", None, None): "Fits their taste",
        ("content", "i1", None): "Described much like Item i1",
        ("trends", None, None): "Popular now",
        ("new", None, None): "New, and getting its chance",
        ("together", "i1", "Up"): "Often bought with Up",
        ("rating", None, None): "They would probably rate it well",
        ("candidate", None, None): "One of the given candidates",
        ("constructor", None, None): "",
    }

    def explain(answer):
        plain = {"item": "plain", "title": None, "categories": []}
        fields = "source", "item", "title"
        answer["items"] = [
            plain | {"item": str(number), "reason": dict(zip(fields, reason, strict=True))}
            for number, reason in enumerate(reasons)
        ]
        answer["items"].append(plain)

    amend(page, "recommendations", explain)
    page.get_by_label("User", exact=True).fill("u3")
    expect(page.locator("#list .reason")).to_have_text([*reasons.values(), ""])


@pytest.mark.parametrize(
    ("scale", "choices"),
    [
        ([0.5, 5], [1, 2, 3, 4, 5]),
        ([0, 1], [0, 1]),
        ([1, 10], [1, 3, 6, 8, 10]),
        ([-10, 10], [-10, -5, 0, 5, 10]),
        ([0.1, 0.9], [0.1, 0.3, 0.5, 0.7, 0.9]),
        ([3, 3], [3]),
        (None, [None]),
    ],
)
def test_the_buttons_suit_the_scale(open_page, scale, choices):
    script = "async (scale) => (await import('/page/rating.js')).choicesOn(scale)"
    assert open_page.evaluate(script, scale) == choices


def test_a_rated_item_leaves_a_list_that_keeps_no_seen_items(visit, cluster, topic, tmp_path):
    cluster.ensure_topic(topic)
    writer = Writer(open_blobs(tmp_path), {"task": "rating"}, topic).learn(titles(), tastes())
    with served(writer.blobs, cluster, topic) as client, visit(client) as page:
        title, button = first_row(page)
        button.click()
        expect(listed(page, title)).to_have_count(0)
        expect(page.locator("#list li")).to_have_count(10)
        assert client.ask("recommendations")["items"][0]["title"] == title


def test_five_childrens_films_give_mostly_childrens_films(
    visit, cluster, topic, tmp_path, data_dir
):
    films = open_source(data_dir / "ml-100k", settings_with())
    cluster.ensure_topic(topic)
    ControlWriter(cluster, topic).write(joined([films.catalogue, *films]))
    with (
        training(open_blobs(tmp_path), cluster, topic),
        served(open_blobs(tmp_path), cluster, topic) as client,
        visit(client) as page,
    ):
        expect(page.locator("#events")).to_have_text("100,000")
        find_and_rate(page, "toy story", "Toy Story (1995)", 5)
        find_and_rate(page, "the lion king", "Lion King, The (1994)", 5)
        find_and_rate(page, "aladdin", "Aladdin (1992)", 5)
        find_and_rate(page, "beauty beast", "Beauty and the Beast (1991)", 5)
        find_and_rate(page, "cinderella", "Cinderella (1950)", 5)
        expect(page.locator("#events")).to_have_text("100,005")
        page.reload()
        expect(page.locator("#list li")).to_have_count(10)
        assert page.locator("#list .about", has_text="Children's").count() > 5
