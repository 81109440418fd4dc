"""A Redis primary and its replica behind one address, as a managed service has them."""

import socket
import threading
from contextlib import ExitStack, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Self

import redis

from infra.services.commands import eventually
from infra.services.local_redis import LocalRedis
from infra.services.local_server import LOOPBACK


class RedisPair:
    """A new connection to `address` reaches the primary of that moment, and then stays with it."""

    def __init__(self) -> None:
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            at_once = "--repl-diskless-sync-delay", "0"
            self.primary = stack.enter_context(LocalRedis(*at_once))
            self.replica = stack.enter_context(LocalRedis(*at_once))
            self._follow_primary()
            self._relay = stack.enter_context(ThreadingTCPServer((LOOPBACK, 0), _Relay))
            self._relay.daemon_threads = True
            self._point_at_primary()
            threading.Thread(target=self._relay.serve_forever, args=[0.05], daemon=True).start()
            stack.callback(self._relay.shutdown)
            self.address = f"redis://{LOOPBACK}:{self._relay.server_address[1]}"
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def fail_over(self) -> None:
        """With Redis's FAILOVER, which loses no write. The old primary keeps its clients."""
        with redis.from_url(self.primary.address) as old:
            self._await_replica()
            old.execute_command("FAILOVER")
            eventually(lambda: old.info()["master_failover_state"] == "no-failover")
        self._swap()

    def promote_replica(self) -> None:
        """Cut the replica off. What the primary is sent until `demote_primary` will be lost."""
        self._await_replica()
        with redis.from_url(self.replica.address) as new:
            new.replicaof("NO", "ONE")

    def demote_primary(self) -> None:
        self._swap()
        self._follow_primary()

    def _follow_primary(self) -> None:
        with redis.from_url(self.replica.address) as replica:
            replica.replicaof(LOOPBACK, self.primary.port)

    def _await_replica(self) -> None:
        with redis.from_url(self.primary.address) as primary:
            eventually(lambda: primary.info().get("slave0", {}).get("state") == "online")
        with redis.from_url(self.replica.address) as replica:
            eventually(lambda: replica.info()["master_link_status"] == "up")

    def _swap(self) -> None:
        self.primary, self.replica = self.replica, self.primary
        self._point_at_primary()

    def _point_at_primary(self) -> None:
        self._relay.target = self.primary.port  # type: ignore[attr-defined]


class _Relay(BaseRequestHandler):
    def handle(self) -> None:
        target = LOOPBACK, self.server.target  # type: ignore[attr-defined]
        with suppress(OSError), socket.create_connection(target) as server:
            threading.Thread(target=_copy, args=[server, self.request], daemon=True).start()
            _copy(self.request, server)


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(2**20):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
