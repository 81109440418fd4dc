"""The routes that search the catalogue. They run in threads, since a large one takes a while."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Response

from driftrec.events.batch import MAX_ID_BYTES
from driftrec.queries.answers import Item
from driftrec.queries.finding import Category, Finder
from driftrec.serving.parsing import StrictRoute
from driftrec.serving.reads import encode
from driftrec.serving.replica import Answering
from driftrec.serving.schemas import Length

_Text = Annotated[
    str, Query(max_length=MAX_ID_BYTES, description="Words of a title, in any order, or an id.")
]


@dataclass
class FoundItems:
    """The items that a search has found, best first."""

    items: list[Item]


@dataclass
class Categories:
    """The categories that have the most items, largest first."""

    categories: list[Category]


def finding_routes(replica: Answering) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["read"], route_class=StrictRoute)
    finder = Finder(replica.ask)

    @router.get("/items/search", response_model=FoundItems)
    def search_items(text: _Text, n: Length = 10) -> Response:
        """By title, whatever its case and accents. The best known come first."""
        return Response(encode(FoundItems(finder.search(text, n))), media_type="application/json")

    @router.get("/categories", response_model=Categories)
    def list_categories(n: Length = 100) -> Response:
        return Response(encode(Categories(finder.categories(n))), media_type="application/json")

    return router
