"""The routes that ask the replica. They run on the event loop, which none of them holds up."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response

from driftrec.queries.answers import HiddenItems, Item, Recommendations, User
from driftrec.queries.queries import Queries
from driftrec.queries.status import History, make_history
from driftrec.serving.parsing import StrictRoute
from driftrec.serving.schemas import (
    HiddenRequest,
    Id,
    Length,
    Pair,
    Pairs,
    Prediction,
    Predictions,
    RecommendationRequest,
    SimilarItems,
    SimilarRequest,
    SomeUsers,
)
from driftrec.serving.service import Service

encode = msgspec.json.Encoder().encode


def as_json(answer: Any) -> Response:
    return Response(encode(answer), media_type="application/json")


def read_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["read"], route_class=StrictRoute)
    ask = service.replica.ask

    @router.get("/recommendations", response_model=Recommendations)
    async def recommend(
        request: Annotated[RecommendationRequest, Query()], http: Request
    ) -> Response:
        """For a user, for a visitor's recent items, or else what is trending."""
        return as_json(await service.find_list(request, http))

    @router.post("/recommendations", response_model=Recommendations)
    async def recommend_from_body(request: RecommendationRequest, http: Request) -> Response:
        """The same, for lists that are too long for a URL."""
        return as_json(await service.find_list(request, http))

    @router.get("/predictions", response_model=Prediction)
    async def predict(pair: Annotated[Pair, Query()], http: Request) -> Response:
        """A rating with its 90% interval."""
        [prediction] = await service.find_predictions([pair], http)
        return as_json(prediction)

    @router.post("/predictions", response_model=Predictions)
    async def predict_many(request: Pairs, http: Request) -> Response:
        """One for each pair, in their order."""
        return as_json(Predictions(await service.find_predictions(request.pairs, http)))

    @router.get("/similar", response_model=SimilarItems)
    async def similar(request: Annotated[SimilarRequest, Query()]) -> Response:
        """Items that are alike, or bought together with it. None for an unknown item."""
        return as_json(SimilarItems(ask(Queries.similar, **vars(request))))

    @router.get("/items", response_model=Item)
    async def show_item(item: Id) -> Response:
        return as_json(ask(Queries.item, item))

    @router.get("/hidden", response_model=HiddenItems)
    async def list_hidden(request: Annotated[HiddenRequest, Query()]) -> Response:
        """In the order of their ids."""
        return as_json(ask(Queries.hidden, request.n, request.after))

    @router.get("/users", response_model=User)
    async def show_user(user: Id, http: Request) -> Response:
        return as_json(await service.find_user(user, http))

    @router.get("/users/sample", response_model=SomeUsers)
    async def sample_users(n: Length = 10) -> Response:
        return as_json(SomeUsers(ask(Queries.some_users, n)))

    @router.get("/status", response_model=service.status_type)
    async def status(http: Request) -> Response:
        return as_json(await service.find_status(http))

    @router.get("/history", response_model=History)
    async def history() -> Response:
        """Error and recall over the latest events, with drifts and tuning rounds."""
        return as_json(ask(lambda queries: make_history(queries.loop)))

    return router
