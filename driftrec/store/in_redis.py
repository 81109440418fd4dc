"""Blobs as Redis strings.

The writer's token stands in two keys. `lease` expires unless renewed, and tells a standby when it
may take over. `owner` does not, and is checked inside every write: so a writer that was paused
cannot write once it has a successor, and one that merely lost its connection can go on.
"""

import copy
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import SplitResult, quote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, NoPermissionError, ResponseError
from redis.retry import Retry

from driftrec.errors import DriftrecError, RefusedError, UnavailableError
from driftrec.store.blobs import FencedError

# KEYS are lease, owner and any blobs. ARGV are the token, the lease in milliseconds and any data.
_ACQUIRE = """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
redis.call('SET', KEYS[2], ARGV[1])
return 1
"""
# There is no owner if Redis came back empty. PEXPIRE works even when it is full.
_AS_OWNER = """
local owner = redis.call('GET', KEYS[2])
if owner and owner ~= ARGV[1] then return 0 end
if not owner then redis.call('SET', KEYS[2], ARGV[1]) end
"""
_RENEW = """
if redis.call('PEXPIRE', KEYS[1], ARGV[2]) == 0 then
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
"""
_PUT = "redis.call('SET', KEYS[3], ARGV[3])"
_DELETE = "for n = 3, #KEYS do redis.call('UNLINK', KEYS[n]) end"
_RELEASE = "redis.call('DEL', KEYS[1])"


class RedisBlobs:
    """Blobs in a Redis database. The writer holds a lease."""

    def __init__(self, url: str, lease_seconds: float) -> None:
        """What follows `#` in the URL names the state, so that one database can hold several."""
        try:
            parts = urlsplit(url)
            if parts.scheme != "unix" and url.count("@") > parts.netloc.count("@"):
                raise ValueError  # a bare / ? or # has cut a password in two
            self._redis = redis.Redis.from_url(
                url, socket_timeout=10, socket_connect_timeout=3, retry=Retry(NoBackoff(), 1)
            )
            pool = self._redis.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # refuses unknown options
        except (ValueError, TypeError, redis.RedisError):  # its message could show the password
            raise DriftrecError(
                "--state is neither a directory nor a valid Redis URL, such as "
                "redis://:PASSWORD@HOST:6379/0. Percent-encode the password."
            ) from None
        self._lease_seconds = lease_seconds
        self._settle_at(parts._replace(netloc=parts.netloc.rpartition("@")[2], query=""))

    def within(self, name: str) -> "RedisBlobs":
        inner = copy.copy(self)  # so that it shares the connections
        inner._settle_at(self._place._replace(fragment=f"{self._name}/{name}"))
        return inner

    def _settle_at(self, place: SplitResult) -> None:
        self.location = place.geturl()
        self._place = place
        self._name = place.fragment or "default"
        self._prefix = f"driftrec:{{{quote(self._name)}}}:"
        self._token = secrets.token_hex(16)
        self._released = threading.Event()
        self._released.set()

    def acquire(self) -> bool:
        self._refuse_eviction()
        if acquired := self._run(_ACQUIRE):
            self._released.set()  # ends the renewals of an earlier acquisition
            self._released = threading.Event()
            threading.Thread(target=self._renew, args=[self._released], daemon=True).start()
        return acquired

    def release(self) -> None:
        if self._released.is_set():
            return
        self._released.set()
        with suppress(DriftrecError):  # then the lease runs out by itself
            self._as_owner(_RELEASE)

    def get(self, name: str) -> bytes | None:
        with self._explained():
            return self._redis.get(self._key(name))  # type: ignore[return-value]

    def put(self, name: str, data: bytes, durable: bool = True) -> None:
        self._as_owner(_PUT, [name], data)

    def delete(self, names: list[str]) -> None:
        for start in range(0, len(names), 500):
            self._as_owner(_DELETE, names[start : start + 500])

    def names(self) -> list[str]:
        with self._explained():
            keys = set(self._redis.scan_iter(self._key("*"), count=10_000))
        return [key.decode().removeprefix(self._key("")) for key in keys]

    def sizes(self, names: list[str]) -> list[int]:
        with self._explained(), self._redis.pipeline(transaction=False) as pipeline:
            for name in names:
                pipeline.strlen(self._key(name))
            return pipeline.execute()

    def _refuse_eviction(self) -> None:
        """A `volatile-` policy can take only the lease, and `owner` makes that safe."""
        # Managed servers forbid CONFIG. A login that may not even use INFO goes unchecked.
        with self._explained(), suppress(ResponseError):
            policy = self._redis.info("memory").get("maxmemory_policy", "")
            if policy.startswith("allkeys"):
                raise RefusedError(
                    f"{self.location} has maxmemory-policy {policy}, so it may drop parts of the "
                    "state. Set it to noeviction, or use another server."
                )

    def _key(self, name: str) -> str:
        return f"{self._prefix}blob:{name}"

    def _renew(self, released: threading.Event) -> None:
        with suppress(FencedError):
            while not released.wait(self._lease_seconds / 5):
                with suppress(UnavailableError):
                    self._as_owner(_RENEW)

    def _as_owner(self, script: str, names: list[str] | None = None, data: bytes = b"") -> None:
        if not self._run(f"{_AS_OWNER}{script}\nreturn 1", names, data):
            raise FencedError(f"Another trainer has taken over {self.location}.")

    def _run(self, script: str, names: list[str] | None = None, data: bytes = b"") -> bool:
        keys = [f"{self._prefix}lease", f"{self._prefix}owner", *map(self._key, names or ())]
        lease = int(1000 * self._lease_seconds)
        with self._explained():
            return bool(self._redis.eval(script, len(keys), *keys, self._token, lease, data))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            # A demoted primary keeps its clients. Only a new connection reaches its successor.
            self._redis.connection_pool.disconnect(inuse_connections=False)
            refused = isinstance(error, AuthenticationError | NoPermissionError)
            kind = RefusedError if refused or "CERTIFICATE" in str(error) else UnavailableError
            raise kind(f"Cannot use {self.location}: {str(error).rstrip('.')}.") from None
