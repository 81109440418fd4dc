"""Redis as a child process."""

from infra.services.local_server import LOOPBACK, LocalServer, find_program, free_ports


class LocalRedis(LocalServer):
    """A Redis server on loopback.

    It takes further server arguments: `LocalRedis("--maxmemory", "8mb")`.
    """

    ready_message = "Ready to accept connections"

    def __init__(self, *arguments: str) -> None:
        self._program = find_program("redis-server", "redis-server")
        super().__init__()
        self._arguments = arguments
        [self.port] = free_ports(1)
        self.address = f"redis://{LOOPBACK}:{self.port}"

    def _command(self) -> list[str]:
        return [
            self._program,
            *("--bind", LOOPBACK),
            *("--port", str(self.port)),
            *("--appendonly", "yes"),
            *("--save", ""),
            *self._arguments,
        ]
