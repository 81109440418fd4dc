"""What a running loop has to tell a person."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from driftrec.cli.output import shown

if TYPE_CHECKING:
    from driftrec.loop.prequential import Loop
    from driftrec.tuner.tuner import Decision


def tell_news(loop: "Loop", tell: Callable[[str], None]) -> None:
    def tell_decision(decision: "Decision") -> None:
        result = f"adopted {shown(decision.adopted)}" if decision.adopted else "kept the settings"
        tried = f"tried {len(decision.candidates)} for {decision.task} ({decision.reason})"
        tell(f"Event {decision.at:,}: {tried}, {result}.")

    loop.on_decision = tell_decision
    loop.on_drift = lambda number: tell(f"Event {number:,}: drift.")
