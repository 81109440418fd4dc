"""What a careless client can make the API's port and the trainer's hold."""

import re
import resource
import socket
from contextlib import ExitStack, suppress

import pytest
from starlette.responses import PlainTextResponse

from driftrec import connections
from driftrec.connections import MAX_HEAD_BYTES, MAX_HEADERS, MAX_PIPELINED
from driftrec.ports import listening
from tests.support.deployment import fetch
from tests.support.topics import events

START = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n"


def connect(url):
    host, port = url.removeprefix("http://").split(":")
    return socket.create_connection((host, int(port)), timeout=30)


def answer(url, request):
    """All that comes until the server closes the connection."""
    received = b""
    with connect(url) as connection, suppress(ConnectionError):
        connection.sendall(request)
        while data := connection.recv(2**16):
            received += data
    return received


@pytest.fixture
def url():
    with listening(PlainTextResponse("alive"), "127.0.0.1", 0) as url:
        yield url


def test_a_head_may_be_as_large_as_the_limit_and_no_larger(url):
    head = (START + b"x: ").ljust(MAX_HEAD_BYTES - 4, b"x") + b"\r\n\r\n"
    assert answer(url, head).startswith(b"HTTP/1.1 200")
    assert answer(url, head[:-4] + b"xxxx").startswith(b"HTTP/1.1 431")
    headers = START + b"x: y\r\n" * (MAX_HEADERS - 2)
    assert answer(url, headers + b"\r\n").startswith(b"HTTP/1.1 200")
    for end in (b"", b"\r\n"):
        assert answer(url, headers + b"x: y\r\nx: y\r\n" + end).startswith(b"HTTP/1.1 431")


def test_pipelined_requests_do_not_pile_up(url):
    request = b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n"
    last = START + b"\r\n"
    assert answer(url, request * MAX_PIPELINED + last).count(b"alive") == MAX_PIPELINED + 1
    assert answer(url, request * 1000 + last).count(b"alive") < 1000


@pytest.mark.parametrize("sent", [b"", START])
def test_a_request_that_never_ends_loses_its_connection(url, sent, monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.05)
    assert answer(url, sent) == b""


@pytest.mark.parametrize("command", ["serve", "train"])
def test_idle_connections_and_endless_headers_stop_no_command(command, run, train, send, state):
    send(events(10))
    process = train() if command == "train" else run("serve", "--state", state, "--port", 0)
    url = process.until(lambda: re.findall(r"http://[\d.:]+", process.log))[0]
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (256, 256))
    with ExitStack() as idle:
        for number in range(400):
            idle.enter_context(connect(url)).sendall(START[: number % 2 * 20])
        assert fetch(f"{url}/healthz") == "alive\n"
        with connect(url) as endless, pytest.raises(ConnectionError):
            endless.sendall(START + b"x: " + b"x" * 2**26)
        if command == "train":
            send(events(5))
            process.until(lambda: process.metric("driftrec_events_total") == 15)
    assert "Traceback" not in process.log
