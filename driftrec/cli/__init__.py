"""The `driftrec` command. Heavy libraries are imported by the command that needs them."""

import atexit
import gc
import logging
import sys

import typer

from driftrec.cli.archive import archive
from driftrec.cli.compile import compile_kernels
from driftrec.cli.demo import demo
from driftrec.cli.erase import erase
from driftrec.cli.evaluate import evaluate
from driftrec.cli.export import export
from driftrec.cli.generate import generate
from driftrec.cli.items import items
from driftrec.cli.output import console
from driftrec.cli.replay import replay
from driftrec.cli.search import search
from driftrec.cli.serve import serve
from driftrec.cli.settings import settings
from driftrec.cli.state import state_app
from driftrec.cli.train import train
from driftrec.errors import DriftrecError

app = typer.Typer(
    help="A streaming recommender on Kafka that notices drift and tunes itself.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    *(demo, evaluate, generate, replay, items, train, serve),
    *(export, erase, archive, search, settings),
):
    app.command()(command)
app.command("compile")(compile_kernels)
app.add_typer(state_app, name="state")


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("driftrec").setLevel(logging.INFO)
    atexit.register(gc.freeze)  # or Python searches the whole heap for cycles as it exits
    try:
        app()
    except (DriftrecError, OSError) as error:
        console.print(f"Error: {error}")
        sys.exit(1)
