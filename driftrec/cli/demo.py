import logging
import math
import signal
import time
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from rich.live import Live
from typer import Option

from driftrec.cli.news import tell_news
from driftrec.cli.options import (
    ConfigOption,
    DeviceOption,
    FromSeedOption,
    ItemsOption,
    JsonOption,
    NoTuningOption,
    SetOption,
    SourceArgument,
    TaskOption,
    learning_flags,
)
from driftrec.cli.output import announce_source, console, print_result
from driftrec.ports import listen_on

if TYPE_CHECKING:
    from driftrec.demo.pipeline import Pipeline
    from driftrec.demo.view import View
    from driftrec.serving.startup import Startup

_TOPIC = "ratings"
_USUAL_PORT = 8000
_FASTEST_RATE = 50_000
_SLOWEST_RATE = 500
_SECONDS_FOR_A_FILE = 40
_ENDLESS_RATE = 20_000  # a drift every 30 s, which leaves time to rate and to look
_REFRESH_SECONDS = 0.25
_SECONDS_PER_LINE = 2.0
_SECONDS_PER_START_LINE = 10.0
# Synthetic users meet every item many times, at random. Only their ratings show what they like.
_SYNTHETIC = {"ranking.liked_from": 4, "ranking.repeats": True}


def demo(
    source_name: SourceArgument = "synthetic",
    rate: Annotated[
        float | None, Option(min=1, help="Events a second. \\[default: slow enough to watch]")
    ] = None,
    seconds: Annotated[float | None, Option(min=0, help="Stop after this long.")] = None,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, help="Of the live page. \\[default: 8000, or a free one]"),
    ] = None,
    task: TaskOption = None,
    no_tuning: NoTuningOption = False,
    from_seed: FromSeedOption = None,
    device: DeviceOption = None,
    items: ItemsOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    assignments: SetOption = None,
) -> None:
    """Watch the whole pipeline, in the terminal and on a live page. Nothing is kept."""
    from driftrec.consumers.trainer import Trainer
    from driftrec.demo.broker import EmbeddedCluster
    from driftrec.demo.pipeline import Pipeline
    from driftrec.demo.view import View
    from driftrec.generator.settings import SHOP
    from driftrec.serving.server import serving
    from driftrec.serving.startup import Startup
    from driftrec.settings import load_settings
    from driftrec.store.blobs import open_blobs

    kind, _, preset = source_name.partition(":")
    defaults = _SYNTHETIC if kind == "synthetic" and preset != SHOP else {}
    flags = learning_flags(task, no_tuning, device, from_seed)
    settings = load_settings(config, assignments or (), flags, defaults)
    source = announce_source(source_name, settings, endless=True, items=items)
    if not rate:
        fitting_rate = source.total / _SECONDS_FOR_A_FILE if source.total else _ENDLESS_RATE
        rate = min(max(fitting_rate, _SLOWEST_RATE), _FASTEST_RATE)
    logging.getLogger("driftrec").setLevel(logging.WARNING)
    with ExitStack() as stack:
        state = stack.enter_context(TemporaryDirectory(prefix="driftrec-demo-"))
        cluster = EmbeddedCluster()
        startup = Startup()

        def serve(port: int) -> str:
            server = serving(open_blobs(state), cluster, _TOPIC, port=port, startup=startup)
            return stack.enter_context(server)

        url = listen_on(serve, port, _USUAL_PORT)
        console.print(f"The live page is at {url}")
        view = View(f"{source_name}, live at {url}")
        tell = view.news.append if console.is_terminal else console.print
        blobs = open_blobs(state)
        trainer = Trainer(settings, cluster, _TOPIC, blobs, tell=partial(tell_news, tell))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: trainer.stop.set())
        with Pipeline(trainer, cluster, _TOPIC, source, rate, startup.ready) as pipeline:
            _watch_start(pipeline, startup)
            _watch(pipeline, view, math.inf if seconds is None else seconds)
    if pipeline.report:
        print_result(pipeline.report, as_json)


def _watch_start(pipeline: "Pipeline", startup: "Startup") -> None:
    """A terminal gets a spinner, and a log a line now and then."""
    from driftrec.demo.view import describe_start

    printed = time.monotonic()
    with console.status(describe_start(startup.progress)) as spinner:
        while not (pipeline.is_flowing or pipeline.failed):
            if pipeline.trainer.stop.wait(_REFRESH_SECONDS):
                return
            text = describe_start(startup.progress)
            spinner.update(text)
            if not console.is_terminal and time.monotonic() - printed >= _SECONDS_PER_START_LINE:
                console.print(text)
                printed = time.monotonic()


def _watch(pipeline: "Pipeline", view: "View", seconds: float) -> None:
    """A terminal keeps its picture after the source has ended. A log gets lines until then."""
    trainer = pipeline.trainer
    started = math.inf
    printed = 0.0
    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
        while not (trainer.stop.wait(_REFRESH_SECONDS) or pipeline.failed):
            if not (loop := trainer.status.loop):
                continue
            now = time.monotonic()
            started = min(started, now)
            if console.is_terminal:
                live.update(view.picture(loop, console.width), refresh=True)
            elif now - printed >= _SECONDS_PER_LINE:
                console.print(" | ".join(view.figures(loop)))
                printed = now
            if now - started >= seconds or (pipeline.finished and not console.is_terminal):
                return
