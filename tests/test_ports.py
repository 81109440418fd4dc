import socket

import pytest

from driftrec.errors import DriftrecError
from driftrec.ports import listen_on


def bound_port(port):
    try:
        with socket.create_server(("127.0.0.1", port)) as server:
            return server.getsockname()[1]
    except OSError as error:
        raise DriftrecError(f"{port} is taken") from error


def test_only_the_usual_port_gives_way_to_another():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert listen_on(bound_port, None, usual=port) not in (0, port)
        with pytest.raises(DriftrecError, match=f"{port} is taken"):
            listen_on(bound_port, port, usual=0)
    assert listen_on(bound_port, None, usual=port) == port
