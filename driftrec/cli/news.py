"""What a running loop has to tell a person."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from driftrec.cli.output import shown

if TYPE_CHECKING:
    from driftrec.loop.news import News


def tell_news(tell: Callable[[str], None], news: "News") -> None:
    lines = [(number, "drift") for number in news.drifts]
    for decision in news.decisions:
        result = f"adopted {shown(decision.adopted)}" if decision.adopted else "kept the settings"
        tried = f"tried {len(decision.candidates)} for {decision.task} ({decision.reason})"
        lines.append((decision.at, f"{tried}, {result}"))
    for number, text in sorted(lines):
        tell(f"Event {number:,}: {text}.")
    for name, count in news.passed_over.items():
        tell(f"Events of type {name!r} are passed over: {count:,} so far.")
