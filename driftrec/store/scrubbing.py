"""Looking for damage in the store while the writer still has the state, and can write it again.

Reading all of a large state takes long, so there are two checks. Sizes cost next to nothing, and
show a blob that was cut short or lost. Checksums are read at a limited rate, round and round.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from driftrec.store.blobs import Blobs
from driftrec.store.format import (
    MANIFESTS,
    Chain,
    DamagedError,
    Manifest,
    piece_of,
    read,
    read_piece,
)

_LEAST_BYTES = 2**16
"""What reading a blob counts as, however small, so that the number of requests is bounded too."""


class Scrubber:
    """Checks the chain that a writer is adding to. Its checks raise a DamagedError."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._chain = Chain(0, -1, "")
        self._sizes: deque[tuple[str, int]] = deque()
        """Of the chain's blobs, with those longest unchecked first."""
        self._round: Iterator[int] | None = None

    def note_written(self, chain: Chain, sizes: dict[str, int]) -> None:
        """The last piece of `chain` was written as blobs of these sizes."""
        if chain.base != self._chain.base:
            self._sizes.clear()
            self._round = None
        self._chain = chain
        self._sizes.extendleft(sizes.items())

    def adopt(self, chain: Chain) -> None:
        """Go on with a chain that an earlier writer left, and that has just been read."""
        pieces = range(chain.base, chain.last + 1)
        names = [name for name in self._blobs.names() if (piece_of(name) or 0) in pieces]
        self.note_written(chain, dict(zip(names, self._blobs.sizes(names), strict=True)))

    def check_sizes(self, most: int | None = None) -> None:
        """Of all blobs, or of the `most` whose turn it is."""
        expected = list(islice(self._sizes, most))
        found = self._blobs.sizes([name for name, _ in expected])
        self._sizes.rotate(-len(expected))
        for (name, written), size in zip(expected, found, strict=True):
            if size != written:
                raise DamagedError(f"{name} has {size:,} of its {written:,} bytes")

    def check_contents(self, budget: float, from_start: bool = False) -> int:
        """Read on for about `budget` bytes, or to the round's end. Returns what was spent."""
        blobs = self._read_chain() if from_start or not self._round else self._round
        self._round = None  # a generator ends with an error
        spent = 0
        for size in blobs:
            spent += max(size, _LEAST_BYTES)
            if spent >= budget:
                self._round = blobs
                break
        return spent

    def _read_chain(self) -> Iterator[int]:
        """Reads what a loader would, and yields about the size of each blob."""
        if self._sizes:  # or nothing has been written yet
            read(self._blobs, MANIFESTS[1], Manifest)
        piece = self._chain.base
        parent = ""
        while piece <= self._chain.last:  # which may grow meanwhile
            for chunk in read_piece(self._blobs, piece, parent):
                yield sum(len(part.data) for part in chunk.parts)
            parent = chunk.stamp
            piece += 1
