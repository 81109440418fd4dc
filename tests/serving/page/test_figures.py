"""The tiles and the charts, and how the page looks on a phone."""

import pytest
from playwright.sync_api import expect

from driftrec.events.batch import make_batch
from driftrec.events.details import Details, detail_events
from driftrec.store.blobs import open_blobs
from tests.serving.page.steps import amend
from tests.support.servers import ITEMS, Writer, served, tastes

LONG_TITLE = "A Very Long Title That No Phone Has Room for on One Line, Part"
OVERFLOWING = """(selector) => [...document.querySelectorAll(selector)]
    .filter((part) => part.scrollWidth > part.clientWidth + 1)
    .map((part) => part.outerHTML.slice(0, 99))"""
# Each step is [seconds, saved_at, events, lag], or null for a gap.
MEASURE = """async (steps) => {
    const { Throughput } = await import("/page/throughput.js");
    const throughput = new Throughput();
    const summaries = steps.map((step) => {
        if (step) {
            const [now, saved_at, events, lag_messages] = step;
            performance.now = () => 1000 * now;
            throughput.note({ saved_at, events, lag_messages, model_age_seconds: now - saved_at });
        } else throughput.interrupt();
        return throughput.summary;
    });
    return { summaries, runs: throughput.runs };
}"""


@pytest.fixture(scope="module")
def half_stars(tmp_path_factory):
    events = tastes()
    halved = make_batch(events["user"], events["item"], events["rating"].to_numpy().clip(1.5) - 1)
    top = make_batch(["u0"] * 40, [f"i{n}" for n in range(40)], [5.0] * 40)
    details = [(f"i{n}", Details(f"{LONG_TITLE} {n}", ["c" * 60])) for n in range(ITEMS)]
    writer = Writer(open_blobs(tmp_path_factory.mktemp("state")), topic="long-topic-" * 9)
    with served(writer.learn(detail_events(details), top, halved).blobs) as client:
        yield client.wait_until_ready()


@pytest.fixture(scope="module")
def modules(browser, half_stars):
    """A blank page that can import the live page's modules."""
    with browser.new_page() as page:
        page.goto(str(half_stars.base_url.join("/healthz")))
        yield page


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
        expect(page.locator("#list button").first).to_be_disabled()
        expect(page.locator("#read-only")).to_be_visible()


def test_nothing_overflows_or_is_cut_on_a_phone_or_a_desktop(visit, half_stars):
    assert half_stars.ask("status")["rating_scale"] == [0.5, 5]
    with visit(half_stars) as page:
        amend(page, "status", lambda status: status.update(events=12_345_678_901))
        expect(page.locator("#events")).to_have_text("12,345,678,901")
        page.get_by_label("Find a title").fill("phone")
        expect(page.locator("#found li")).to_have_count(5)
        expect(page.locator("#list li").first.get_by_role("button")).to_have_text(list("12345"))
        page.get_by_label("User", exact=True).fill("u" * 200)
        expect(page.locator("#list .name").first).to_contain_text(LONG_TITLE)
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
            assert page.evaluate(OVERFLOWING, "header, h1, #health, dd, #panel, .name") == []
            name, topic, badge = (
                page.locator(at).bounding_box() for at in ("h1", "#topic", "#health")
            )
            assert name["x"] + name["width"] <= topic["x"]
            assert topic["x"] + topic["width"] <= badge["x"]


def measure(modules, steps):
    return modules.evaluate(MEASURE, steps)


@pytest.mark.parametrize("interval", [0.25, 1, 3, 10, 30])
@pytest.mark.parametrize("lag", [7, None])
def test_throughput_does_not_depend_on_how_often_the_model_is_saved(modules, interval, lag):
    saves = {now: now // interval * interval for now in range(1, 95)}
    measured = measure(modules, [[now, at, 1000 * at, lag] for now, at in saves.items()])
    [spans] = measured["runs"]
    assert [span["pace"] for span in spans] == pytest.approx([1000] * len(spans))
    assert set(measured["summaries"][31:]) == {"1,000 events a second"}
    assert {each for each in measured["summaries"] if "events" in each} == {"1,000 events a second"}


def test_throughput_is_zero_only_where_nothing_waits(modules):
    def ending(lag):
        steps = [[now, min(now, 5), 100 * min(now, 5), lag] for now in range(20)]
        return measure(modules, steps)["summaries"][-1]

    assert ending(lag=0) == "0 events a second"
    assert ending(lag=40) == ending(lag=None) == "no update for 14 s"


def test_throughput_leaves_a_gap_empty_and_starts_anew_with_another_model(modules):
    before = [[now, now, 100 * now, 1] for now in range(10)]
    after = [[40, 9, 900, 1], *([now, now, 100 * now, 1] for now in range(41, 50))]
    another = [[now, now, now, 1] for now in range(50, 55)]
    measured = measure(modules, [*before, None, *after, *another])
    ends = [(54 + spans[0]["from"], 54 + spans[-1]["to"]) for spans in measured["runs"]]
    assert ends == [(0, 9), (41, 49), (50, 54)]
    assert measured["summaries"][10] == "not known"
