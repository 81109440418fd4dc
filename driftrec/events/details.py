"""An item's title, categories and attributes, and the events that set them."""

from collections.abc import Collection
from typing import Any

import msgspec

from driftrec.errors import DriftrecError
from driftrec.events.attributes import attributes_fault, is_over
from driftrec.events.batch import MAX_ID_BYTES, Batch, Kind, control_events

MAX_CATEGORIES = 32
MAX_DETAILS_BYTES = 2**18
"""Of one write about one item, as JSON. Quoted again in the archive, it still fits a message."""


class Details(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """An item's title, categories and attributes.

    None leaves a field as it was, and an empty one is cleared. Attributes that are not named stay,
    and one whose value is None or empty is removed.
    """

    title: str | None = None
    categories: list[str] | None = None
    attributes: dict[str, Any] | None = None


read_details = msgspec.json.Decoder(Details).decode
_encode = msgspec.json.Encoder().encode


def details_text(details: Details) -> str:
    try:
        return _encode(details).decode()
    except UnicodeError as error:
        raise DriftrecError(f"An item's details are not valid text: {error}.") from None


def detail_events(details: Collection[tuple[str, Details]], at: int | None = None) -> Batch:
    """From pairs of an item and its details."""
    texts = [details_text(each) for _, each in details]
    return control_events(Kind.DETAILS, texts, [item for item, _ in details], at)


def details_fault(text: str | None) -> str | None:
    text = text or ""
    if is_over(text, MAX_DETAILS_BYTES):
        return f"the item's details are over {MAX_DETAILS_BYTES} bytes"
    try:
        details = read_details(text)
    except (msgspec.DecodeError, RecursionError) as error:
        return f"the item's details cannot be read: {error}"[:300]
    categories = details.categories or []
    may_be_long = 4 * len(text) > MAX_ID_BYTES
    if may_be_long and is_over(details.title or "", MAX_ID_BYTES):
        return f"the title is over {MAX_ID_BYTES} bytes"
    if len(categories) > MAX_CATEGORIES:
        return f"the item has over {MAX_CATEGORIES} categories"
    if "" in categories or (may_be_long and any(is_over(c, MAX_ID_BYTES) for c in categories)):
        return f"a category is empty or over {MAX_ID_BYTES} bytes"
    return attributes_fault(details.attributes) if details.attributes else None
