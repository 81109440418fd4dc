"""A small shop whose right lists are plain to see."""

import numpy as np

from driftrec import Recommender

KINDS = ("jumbo bag", "tea cup", "wool scarf", "desk lamp", "garden fork", "dog lead")
SHADES = 30
BRANDS = 5


def item_id(kind, shade):
    return f"{KINDS[kind].split()[1]}{shade}"


def attributes_of(kind, shade):
    return {
        "price": float(shade),
        "brand": f"b{shade % BRANDS}",
        "region": ["DE", "UK"][: 1 + kind % 2],
    }


ITEMS = {
    item_id(kind, shade): (kind, shade) for kind in range(len(KINDS)) for shade in range(SHADES)
}


def stocked(settings=None, users=240, visits=5):
    """User u buys things of kind u % 6. Everyone adds a carrier, and cup0 goes with saucer."""
    model = Recommender({"task": "ranking"} | (settings or {}))
    for item, (kind, shade) in ITEMS.items():
        title = f"{KINDS[kind]} shade{kind}x{shade}"
        model.describe(item, title, [KINDS[kind]], attributes=attributes_of(kind, shade))
    random = np.random.default_rng(0)
    events = []
    for visit, user in enumerate(np.tile(np.arange(users), visits).tolist()):
        basket = [item_id(user % len(KINDS), shade) for shade in random.choice(SHADES, 3, False)]
        basket += ["carrier", *["saucer"][: "cup0" in basket]]
        events += [(f"u{user}", item, 1.7e9 + 60 * visit) for item in random.permutation(basket)]
    who, what, when = zip(*events, strict=True)
    model.learn(who, what, None, when, ["purchase"] * len(who))
    return model


def ids(answer):
    return [each.item for each in getattr(answer, "items", answer)]
