"""Answers for any user: from a shard that is held, from a peer, or else as for a stranger."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import urlencode

import msgspec
from fastapi import Request
from prometheus_client.core import Metric

from driftrec.consumers.lag import lag_of
from driftrec.consumers.metrics import gauge
from driftrec.errors import DriftrecError, UnavailableError
from driftrec.queries.answers import STRATEGIES, Recommendations
from driftrec.queries.pooling import ShardFigures, pool, shard_figures
from driftrec.queries.queries import Queries
from driftrec.queries.status import make_history
from driftrec.serving.replica import Replica
from driftrec.serving.schemas import (
    Pair,
    Pairs,
    Prediction,
    Predictions,
    RecommendationRequest,
    ReplicaStatus,
)
from driftrec.serving.service import Service, predictions_from
from driftrec.serving.shards.holding import Holding
from driftrec.serving.shards.peers import HOLDS, PASSED_ON, Peers, Question, describe_holding
from driftrec.serving.writer import KafkaWriter
from driftrec.store.format import Layout
from driftrec.tables.partitioning import home_of


@dataclass(slots=True)
class FallbackPrediction(Prediction):
    """A prediction as for a stranger, since the user's shard is down."""

    fallback: bool = True


@dataclass(frozen=True)
class ShardStatus(ShardFigures):
    """One shard's figures, and how fresh the served copy is."""

    shard: int
    saved_at: float | None
    lag_messages: int | None


@dataclass(frozen=True)
class ShardedStatus(ReplicaStatus):
    """The status of all shards as one, and of each."""

    shards: list[ShardStatus | None]
    """None for one that is down."""


class ShardService(Service):
    """The service of a sharded state."""

    status_type = ShardedStatus
    strategies = STRATEGIES

    def __init__(
        self, layout: Layout, holding: Holding, peers: Peers, writer: KafkaWriter | None
    ) -> None:
        self._layout = layout
        self._holding = holding
        self._peers = peers
        super().__init__(holding, writer)

    @property
    def probe_headers(self) -> dict[str, str]:
        return {HOLDS: describe_holding(self._layout.id, self._holding.with_models)}

    def recommend(self, request: RecommendationRequest, has_read_token: bool) -> Recommendations:
        """Only from what is held."""
        if request.user is None:
            return super().recommend(request, has_read_token)
        shard = self._home(request.user)
        if not (replica := self._held(shard)):
            raise _down(shard)
        return self._counted(self._list_from(replica, request, has_read_token))

    async def find_list(self, request: RecommendationRequest, http: Request) -> Any:
        has_read_token = http["has_read_token"]
        if request.user is None or self._held(shard := self._home(request.user)):
            return self.recommend(request, has_read_token)
        self._guard(request, has_read_token)
        body = request.model_dump_json(exclude_unset=True, by_alias=True).encode()
        if answer := await self._pass_on(shard, http, "/v1/recommendations", body):
            return msgspec.Raw(answer)
        stand_in = self._list_from(self._holding, request, has_read_token)
        return self._counted(Recommendations(stand_in.items, "fallback"))

    async def find_predictions(self, pairs: list[Pair], http: Request) -> list[Prediction]:
        places: dict[int, list[int]] = defaultdict(list)
        for place, pair in enumerate(pairs):
            places[self._home(pair.user)].append(place)
        asked = (self._predict(shard, [pairs[p] for p in places[shard]], http) for shard in places)
        found: dict[int, Prediction] = {}
        for own, predictions in zip(places.values(), await asyncio.gather(*asked), strict=True):
            found.update(zip(own, predictions, strict=True))
        return [found[place] for place in range(len(pairs))]

    async def find_user(self, user: str, http: Request) -> Any:
        """To call the user unknown would be false, so there is no fallback."""
        target = f"/v1/users?{urlencode({'user': user})}"
        return await self._from_shard(self._home(user), http, target, Queries.user, user)

    async def find_status(self, http: Request) -> ShardedStatus:
        shards = await asyncio.gather(
            *(self._find_shard_status(number, http) for number in range(self._layout.count))
        )
        if not (found := [shard for shard in shards if shard]):
            raise UnavailableError("There is no model yet. It comes with a first checkpoint.")
        lags = [shard.lag_messages for shard in found if shard.lag_messages is not None]
        status = self._with_freshness(
            pool(found),
            self._layout.topic,
            saved_at=max(shard.saved_at or 0 for shard in found),
            lag=sum(lags) if len(lags) == len(found) else None,
        )
        return ShardedStatus(**vars(status), shards=shards)

    async def find_shard_status(self, shard: int, http: Request) -> Any:
        if replica := self._held(self._checked(shard)):
            return self._status_of(shard, replica)
        return await self._from_peer(shard, http, f"/v1/shards/status?shard={shard}")

    async def find_shard_history(self, shard: int, http: Request) -> Any:
        target = f"/v1/shards/history?shard={self._checked(shard)}"
        return await self._from_shard(shard, http, target, lambda each: make_history(each.loop))

    def _model_metrics(self) -> Iterator[Metric]:
        held = {str(n): self._status_of(n, each) for n, each in self._holding.with_models.items()}
        ages = {n: max(time.time() - (each.saved_at or 0), 0) for n, each in held.items()}
        events = {number: each.status.events for number, each in held.items()}
        lags = {number: each.lag_messages for number, each in held.items()}
        yield from self._freshness_metrics(events, ages, lags, "shard")
        shards = range(self._layout.count)
        down = sum(not (self._held(shard) or self._peers.holders(shard)) for shard in shards)
        yield gauge("api_shards_down", "Shards whose users get fallback lists here.", down)

    def _home(self, user: str) -> int:
        return home_of(user, self._layout.count)

    def _held(self, shard: int) -> Replica | None:
        replica = self._holding.replicas.get(shard)
        return replica if replica and replica.ready else None

    def _checked(self, shard: int) -> int:
        if not 0 <= shard < self._layout.count:
            raise DriftrecError(f"query.shard: The shards are 0 to {self._layout.count - 1}.")
        return shard

    def _status_of(self, shard: int, replica: Replica) -> ShardStatus:
        figures = replica.ask(lambda queries: shard_figures(queries.loop))
        manifest = replica.manifest
        offsets = replica.offsets
        ends = self.writer.ends if self.writer else None
        lag = lag_of(offsets.topics, ends) if offsets and ends else None
        saved_at = manifest.saved_at if manifest else None
        return ShardStatus(**vars(figures), shard=shard, saved_at=saved_at, lag_messages=lag)

    async def _find_shard_status(self, shard: int, http: Request) -> ShardStatus | None:
        try:
            found = await self.find_shard_status(shard, http)
        except UnavailableError:
            return None
        is_passed_on = isinstance(found, msgspec.Raw)
        return msgspec.json.decode(found, type=ShardStatus) if is_passed_on else found

    async def _predict(self, shard: int, pairs: list[Pair], http: Request) -> list[Prediction]:
        if replica := self._held(shard):
            return predictions_from(replica, pairs)
        body = Pairs(pairs=pairs).model_dump_json().encode()
        if answer := await self._pass_on(shard, http, "/v1/predictions", body):
            return msgspec.json.decode(answer, type=Predictions).predictions
        stand_ins = predictions_from(self._holding, pairs)
        return [FallbackPrediction(**asdict(each)) for each in stand_ins]

    async def _from_shard(self, shard: int, http: Request, target: str, *question: Any) -> Any:
        if replica := self._held(shard):
            return replica.ask(*question)
        return await self._from_peer(shard, http, target)

    async def _from_peer(self, shard: int, http: Request, target: str) -> msgspec.Raw:
        if answer := await self._pass_on(shard, http, target):
            return msgspec.Raw(answer)
        raise _down(shard)

    async def _pass_on(
        self, shard: int, http: Request, target: str, body: bytes | None = None
    ) -> bytes | None:
        """With the caller's own token, so that the peer shows no more than this server would."""
        if PASSED_ON in http.headers:
            raise _down(shard)
        headers = {PASSED_ON: "1", "content-type": "application/json"}
        if token := http.headers.get("authorization"):
            headers["authorization"] = token
        return await self._peers.ask(shard, Question(target, headers, body))


def _down(shard: int) -> UnavailableError:
    return UnavailableError(f"Shard {shard} is down: no server within reach has a model of it.")
