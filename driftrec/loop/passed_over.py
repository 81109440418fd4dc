"""Counts of the events that are not learned because of their type."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

_MOST_TYPES = 100
_LONGEST_NAME = 64
_OTHERS = "(other types)"


@dataclass
class PassedOver:
    """How many events of each type were passed over. Types after the first 100 share one count."""

    counts: dict[str, int] = field(default_factory=dict)

    def add(self, types: pa.StringArray) -> dict[str, int]:
        """Returns the counts that are worth telling: those that are new or have gained a digit."""
        to_tell = {}
        for entry in pc.utf8_slice_codeunits(types, 0, _LONGEST_NAME).value_counts().to_pylist():
            name = entry["values"]
            if name not in self.counts and len(self.counts) >= _MOST_TYPES:
                name = _OTHERS
            before = self.counts.get(name, 0)
            self.counts[name] = before + entry["counts"]
            if not before or len(str(self.counts[name])) > len(str(before)):
                to_tell[name] = self.counts[name]
        return to_tell
