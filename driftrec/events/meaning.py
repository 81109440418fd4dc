"""What the type of an event means: the usual names, and the user's own."""

import re
from collections.abc import Mapping
from functools import lru_cache
from math import nan
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from driftrec.events.batch import Batch, Kind, has_types, numbers, with_column

PLAIN, VIEW, INTENT, PURCHASE, DISLIKE = range(5)
"""An event's action. Only the rating of a plain event is the user's opinion."""

TOMBSTONE = "(tombstone)"
"""The type of a message without a value."""
NO_TYPE = "(no type)"
"""The type of a message that should have had one."""

Word = Literal["keep", "erase", "view", "intent", "purchase", "dislike", "ignore"]

_LONGEST_NAME = 256


class Meaning(NamedTuple):
    """What becomes of the events of one type."""

    action: int = PLAIN
    rating: float = nan
    """Unless it is NaN, it takes the place of the event's own."""
    erases: bool = False
    ignored: bool = False
    ignored_without_item: bool = False


_IGNORED = Meaning(ignored=True)
_WORDS = {
    "view": Meaning(VIEW),
    "intent": Meaning(INTENT),
    "purchase": Meaning(PURCHASE),
    "dislike": Meaning(DISLIKE),
    "erase": Meaning(erases=True),
    "ignore": _IGNORED,
}
_USUAL_NAMES = {
    Meaning(PLAIN): """
        rate rated rating review reviewed product_rated product_reviewed item_rated
    """,
    Meaning(VIEW): """
        view views viewed pv ipv click clicks clicked detail detail_view detail_page_view
        view_item view_product view_content item_view item_viewed product_view product_viewed
        viewed_product select_item click_item item_click item_clicked product_click
        product_clicked play played watch watched listen listened read
    """,
    Meaning(VIEW, ignored_without_item=True): "page page_view page_viewed screen screen_view",
    Meaning(INTENT): """
        cart carts carted basket add_to_cart added_to_cart add_cart cart_add add_to_basket
        add_to_bag product_added added_product fav favorite favourite favorited favourited
        add_to_favorites add_to_favourites wish wishlist add_to_wishlist added_to_wishlist
        product_added_to_wishlist like liked thumbs_up upvote save saved bookmark bookmarked
    """,
    Meaning(INTENT, ignored_without_item=True): """
        checkout begin_checkout checkout_start checkout_started initiate_checkout share shared
        product_shared
    """,
    Meaning(PURCHASE): """
        buy bought purchase purchases purchased transaction order orders ordered order_completed
        completed_order order_placed placed_order order_created ordered_product purchase_complete
        purchase_completed checkout_completed product_purchased item_purchased sale conversion
    """,
    Meaning(DISLIKE): """
        dislike disliked thumbs_down downvote not_interested return returns returned
        order_returned product_returned item_returned cancel canceled cancelled cancellation
        order_canceled order_cancelled refund refunded order_refunded
    """,
    _IGNORED: """
        impression impressions view_item_list product_list_viewed product_list_filtered
        view_promotion promotion_viewed view_cart cart_viewed remove_from_cart removed_from_cart
        cart_remove remove_from_basket product_removed remove_from_wishlist
        product_removed_from_wishlist unlike unfav unfavorite unfavourite identify alias group
        heartbeat ping login logout sign_up signed_up signed_in signed_out session_start
        session_end products_searched
    """,
}


def _simplified(name: str) -> str:
    """Without letter case and punctuation. A code such as `-1` is left as it is."""
    return re.sub(r"[\W_]", "", name.casefold()) if re.search(r"[^\W\d_]", name) else name


_USUAL = {
    _simplified(name): meaning for meaning, names in _USUAL_NAMES.items() for name in names.split()
}


def is_usual(name: str) -> bool:
    """Whether this type is understood without a mapping."""
    return _simplified(name) in _USUAL


def _meaning_given(name: str, value: float | Word) -> Meaning:
    usual_action = _USUAL.get(_simplified(name), _IGNORED).action
    if value == "keep":
        return Meaning(usual_action)
    if isinstance(value, str):
        return _WORDS[value]
    return Meaning(usual_action or (DISLIKE if value < 0 else VIEW), value)


class Interpreted(NamedTuple):
    """A batch after its types have had their say."""

    batch: Batch
    """All the events, with the ratings and kinds that their types give them."""
    actions: NDArray[np.uint8]
    passed_over: NDArray[np.bool_]


class Meanings:
    """The meaning of every type, from the usual names and `input.types`."""

    def __init__(self, types: Mapping[str, float | Word]) -> None:
        self.is_closed = bool(types) and all(
            value in ("keep", "erase") or not isinstance(value, str) for value in types.values()
        )
        """Whether only the named types are learned."""
        self._exact = {name: _meaning_given(name, value) for name, value in types.items()}
        named = {_simplified(name): meaning for name, meaning in self._exact.items()}
        self._named = named
        self._simplified = named if self.is_closed else _USUAL | named
        self._other = _IGNORED if types else Meaning(ignored_without_item=True)
        self._cached = lru_cache(4096)(self._look_up)

    def of(self, name: str | None) -> Meaning:
        if not name:
            return Meaning()
        return self._exact.get(name) or self._cached(name[:_LONGEST_NAME])

    def is_named(self, name: str) -> bool:
        """Whether the mapping names this type."""
        return _simplified(name) in self._named

    def _look_up(self, name: str) -> Meaning:
        if name == TOMBSTONE:
            return _IGNORED
        return self._simplified.get(_simplified(name), self._other)

    def interpret(self, batch: Batch) -> Interpreted:
        if not has_types(batch):
            return Interpreted(batch, np.zeros(len(batch), np.uint8), np.zeros(len(batch), bool))
        kinds = numbers(batch["kind"], missing=255)
        types = batch["type"].dictionary_encode()
        meanings = [*map(self.of, types.dictionary.to_pylist()), Meaning()]
        untyped = len(meanings) - 1
        places = np.where(kinds == Kind.RATING, numbers(types.indices, untyped), untyped)
        actions, ratings, erases, ignored, ignored_without_item = map(
            np.array, zip(*meanings, strict=True)
        )
        passed_over = ignored[places]
        if ignored_without_item.any():
            has_no_item = numbers(pc.binary_length(batch["item"]), 0) == 0
            passed_over |= ignored_without_item[places] & has_no_item
        if not np.isnan(ratings).all():
            given = pa.array(ratings[places], from_pandas=True)
            batch = with_column(batch, "rating", pc.coalesce(given, batch["rating"]))
        if erases.any():
            batch = with_column(batch, "kind", np.where(erases[places], Kind.ERASE.value, kinds))
        return Interpreted(batch, actions.astype(np.uint8)[places], passed_over)


USUAL = Meanings({})
"""The meanings without a mapping."""
