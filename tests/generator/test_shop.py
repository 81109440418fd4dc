import json

import pytest
from typer.testing import CliRunner

from driftrec.cli import app
from driftrec.errors import DriftrecError
from driftrec.events.batch import joined
from driftrec.events.meaning import is_usual
from driftrec.generator.settings import ShopSettings
from driftrec.generator.shop import Shop
from driftrec.settings import make_settings
from driftrec.sources import open_source


@pytest.fixture(scope="module")
def shop():
    return Shop(ShopSettings())


@pytest.fixture(scope="module")
def log(shop):
    return joined(list(shop)).to_pandas()


def test_the_seed_alone_decides_the_events(shop):
    assert Shop(ShopSettings()).events.equals(shop.events)
    assert not Shop(ShopSettings(), random_seed=1).events.equals(shop.events)


def test_events_have_usual_types_and_rising_times_and_no_ratings(shop, log):
    assert len(log) == shop.total
    assert list(log.type.value_counts().index) == ["view", "cart", "purchase", "return"]
    assert all(map(is_usual, set(log.type)))
    assert log.timestamp.is_monotonic_increasing
    assert log.rating.isna().all()
    assert set(log["item"]) <= set(shop.details)


@pytest.mark.parametrize(
    ("earlier", "later"), [("view", "cart"), ("cart", "purchase"), ("purchase", "return")]
)
def test_each_step_follows_the_one_before(log, earlier, later):
    firsts = log.groupby(["user", "item", "type"]).timestamp.min().unstack()
    reached = firsts.dropna(subset=later)
    assert (reached[earlier] < reached[later]).all()
    assert 0 < len(reached) < firsts[earlier].count()


def test_the_bot_alone_makes_its_item_the_most_viewed(shop, log):
    by_bot = log[log.user == shop.bot]
    assert set(zip(by_bot["item"], by_bot.type, strict=True)) == {(shop.bot_item, "view")}
    assert len(by_bot) == 3000
    assert log["item"].value_counts().index[0] == shop.bot_item
    customers = log.groupby("item").user.nunique()
    assert customers[shop.bot_item] <= customers.median()


def test_customers_keep_to_their_tastes_reload_and_buy_again(shop, log):
    log = log[log.user != shop.bot]
    tastes = shop.tastes
    liked = [
        shop.details[item].categories[0] in tastes[user]
        for user, item in zip(log.user, log["item"], strict=True)
    ]
    assert sum(liked) / len(liked) > 0.8
    minutes = log.timestamp.dt.floor("min")
    assert (log.groupby(["user", "item", minutes]).size() >= 16).sum() > 100
    assert log[log.type == "purchase"].duplicated(["user", "item"]).mean() > 0.1


def test_faulty_items_are_returned(shop, log):
    counts = log.groupby([log["item"].isin(shop.faulty_items), "type"]).size().unstack()
    returned = counts["return"] / counts["purchase"]
    assert returned[True] > 0.5
    assert returned[False] < 0.05


def test_the_smallest_shop_has_events():
    settings = ShopSettings(users=1, items=100, categories=2, visits=1, days=1, bot_views=0)
    assert Shop(settings).total >= 1


def test_the_written_shop_reads_back_as_the_source(tmp_path):
    out = tmp_path / "shop.parquet"
    options = ["--preset", "shop", "--items", str(tmp_path / "items.csv"), "--json"]
    done = CliRunner().invoke(app, ["generate", str(out), *options, "--set", "generator.visits=99"])
    written = open_source(out, make_settings())
    source = open_source("synthetic:shop", make_settings({"generator.visits": 99}))
    assert json.loads(done.stdout) == {"events": source.total, "bot": "u2000", "bot_item": "i999"}
    assert joined(list(written)).equals(joined(list(source)))
    assert written.catalogue.equals(source.catalogue)


def test_a_setting_of_the_other_presets_is_refused():
    with pytest.raises(DriftrecError, match=r"generator\.chunks"):
        open_source("synthetic:shop", make_settings({"generator.chunks": 5}))
