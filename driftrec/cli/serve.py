import logging
import signal
import threading
from typing import Annotated

from typer import Option

from driftrec.cli.options import DEFAULT_STATE, ConfigOption, SetOption, StateOption

_LOG = logging.getLogger(__name__)


def serve(
    state: StateOption = DEFAULT_STATE,
    brokers: Annotated[
        str | None, Option(envvar="DRIFTREC_BROKERS", help="Kafka brokers, to take writes.")
    ] = None,
    topic: Annotated[
        str | None, Option(envvar="DRIFTREC_TOPIC", help="The trainer's topic, to take writes.")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    token: Annotated[
        str | None,
        Option(envvar="DRIFTREC_TOKEN", help="What clients must send. Needed beyond loopback."),
    ] = None,
    read_token: Annotated[
        str | None,
        Option(envvar="DRIFTREC_READ_TOKEN", help="For a shop's pages: it only reads lists."),
    ] = None,
    open_to_anyone: Annotated[
        bool, Option("--open-to-anyone", help="Let all who can reach the address read and write.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A host name to trust without a token. May be repeated."),
    ] = None,
    shard: Annotated[
        list[int] | None,
        Option(min=0, help="A shard to hold. May be repeated. \\[default: all]"),
    ] = None,
    peer: Annotated[
        list[str] | None,
        Option(
            metavar="URL",
            envvar="DRIFTREC_PEERS",
            help="A server to ask about the other shards. May be repeated.",
        ),
    ] = None,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Serve recommendations and the live page from a trainer's state. Read-only without Kafka."""
    from driftrec.kafka.cluster import Cluster
    from driftrec.serving.access import Access
    from driftrec.serving.server import serving
    from driftrec.settings import load_settings
    from driftrec.store.blobs import open_blobs

    settings = load_settings(config, assignments or ())
    stop = threading.Event()
    access = Access(token, open_to_anyone, tuple(allow_host or ()), read_token)
    cluster = Cluster(brokers, settings.kafka) if brokers else None
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    where = open_blobs(state), cluster, topic, host, port
    with serving(*where, access, shards=shard or (), peers=peer or ()) as url:
        _LOG.info("Serving at %s", url)
        stop.wait()
