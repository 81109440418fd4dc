"""The page of a sharded state."""

from contextlib import ExitStack

from playwright.sync_api import expect

from driftrec.store.blobs import open_blobs
from tests.support.servers import served
from tests.support.shards import ids_in, write_shards


def test_it_shows_every_shard_and_which_is_down(visit, tmp_path):
    write_shards(root := open_blobs(tmp_path))
    with ExitStack() as far:
        peers = [str(far.enter_context(served(root, shards=[1])).base_url)]
        with served(root, shards=[0], peers=peers) as near, visit(near) as page:
            expect(page.locator("#events")).to_have_text("6,000")
            expect(page.locator("#shard-rows tr")).to_have_count(2)
            page.get_by_label("Shard in the charts").select_option("1")
            expect(page.locator(".of-shard").first).to_have_text("shard 1")
            page.get_by_label("User", exact=True).fill(ids_in(1, prefix="u")[0])
            expect(page.locator("#strategy")).to_have_text("personal")

            far.close()
            expect(page.locator("#health")).to_have_text("1 shard down")
            expect(page.locator("#shard-rows tr").last).to_contain_text("down")
            expect(page.locator(".of-shard").first).to_have_text("shard 0")
            expect(page.locator("#strategy")).to_have_text("fallback")
            expect(page.locator("#list li")).to_have_count(10)
