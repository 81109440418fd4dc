"""How fast the API answers, how soon it shows an event, and how its costs grow. It needs wrk."""

import argparse

from benchmarks.serving_freshness import freshness
from benchmarks.serving_growth import growth
from benchmarks.serving_speed import beside_a_bare_product, beside_an_empty_route


def main() -> None:
    parts = {
        "speed": lambda: beside_an_empty_route(arguments.rounds, arguments.log),
        "million": lambda: beside_a_bare_product(arguments.requests),
        "freshness": lambda: freshness(arguments.data, arguments.rate, arguments.seconds),
        "growth": growth,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    parser.add_argument("--rounds", type=int, default=5, help="of load, for speed")
    parser.add_argument("--log", help="whose model is served, in place of a generated one")
    parser.add_argument("--requests", type=int, default=300, help="at a million items")
    parser.add_argument("--data", default="ml-1m", help="streamed while freshness is measured")
    parser.add_argument("--rate", type=int, default=20_000, help="its events a second")
    parser.add_argument("--seconds", type=float, default=30, help="for this long")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part]()


if __name__ == "__main__":
    main()
