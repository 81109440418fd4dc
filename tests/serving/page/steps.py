"""What a visitor does on the live page."""

from playwright.sync_api import expect


def amend(page, path, change):
    """Has `change` alter each of the server's answers at `path`."""

    def handle(route):
        answer = route.fetch().json()
        change(answer)
        route.fulfill(json=answer)

    page.route(f"**/v1/{path}?*", handle)


def find_and_rate(page, words, title, rating):
    page.get_by_label("Find a title").fill(words)
    page.locator("#found").get_by_role("button", name=f"Rate {title}: {rating}").click()
    expect(page.locator("#note")).to_have_text(f"Saved for you: {title}, rated {rating}.")
