"""An item's title and categories, and the events that set them."""

from collections.abc import Collection

import msgspec

from driftrec.events.batch import MAX_ID_BYTES, Batch, Kind, control_events

MAX_CATEGORIES = 32


class Details(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """An item's title and categories.

    None leaves a field as it was. An empty title or list clears it.
    """

    title: str | None = None
    categories: list[str] | None = None


read_details = msgspec.json.Decoder(Details).decode


def detail_events(details: Collection[tuple[str, Details]], at: int | None = None) -> Batch:
    """From pairs of an item and its details."""
    texts = [msgspec.json.encode(each).decode() for _, each in details]
    return control_events(Kind.DETAILS, texts, [item for item, _ in details], at)


def details_fault(text: str | None) -> str | None:
    try:
        details = read_details(text or "")
    except msgspec.DecodeError as error:
        return f"the item's details cannot be read: {error}"[:300]
    categories = details.categories or []
    may_be_long = 4 * len(text or "") > MAX_ID_BYTES
    if may_be_long and len((details.title or "").encode()) > MAX_ID_BYTES:
        return f"the title is over {MAX_ID_BYTES} bytes"
    if len(categories) > MAX_CATEGORIES:
        return f"the item has over {MAX_CATEGORIES} categories"
    if "" in categories or (
        may_be_long and any(len(c.encode()) > MAX_ID_BYTES for c in categories)
    ):
        return f"a category is empty or over {MAX_ID_BYTES} bytes"
    return None
