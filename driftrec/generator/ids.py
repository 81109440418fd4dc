"""Text ids for numbered users and items."""

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_WORD_BYTES = 8


class IdTexts:
    """The text ids of numbered users or items: a letter and up to seven digits.

    Each fits in one machine word, which makes copying them much faster than Arrow's `take`.
    """

    def __init__(self, letter: str, count: int) -> None:
        texts = pc.binary_join_element_wise(letter, pa.array(np.arange(count)).cast("string"), "")
        padded = pc.ascii_rpad(texts, _WORD_BYTES)
        self._words = np.frombuffer(padded.buffers()[2], np.uint64, count)
        self._lengths = pc.binary_length(texts).cast("uint8").to_numpy()

    def take(self, numbers: NDArray[np.uint32]) -> pa.StringArray:
        text = np.empty(len(numbers) * _WORD_BYTES, np.uint8)
        word_at_byte = np.ndarray(len(text) - _WORD_BYTES + 1, np.uint64, text, strides=(1,))
        offsets = _concatenate(self._words, self._lengths, numbers, word_at_byte)
        return pa.StringArray.from_buffers(
            len(numbers), pa.py_buffer(offsets), pa.py_buffer(text[: offsets[-1]])
        )


@numba.njit(cache=True, nogil=True)
def _concatenate(
    words: NDArray[np.uint64],
    lengths: NDArray[np.uint8],
    numbers: NDArray[np.uint32],
    word_at_byte: NDArray[np.uint64],
) -> NDArray[np.int32]:
    """Write each id over the padding of the one before it, and return where they start and end."""
    offsets = np.empty(len(numbers) + 1, np.int32)
    offsets[0] = end = 0
    for event, number in enumerate(numbers):
        word_at_byte[end] = words[number]
        end += lengths[number]
        offsets[event + 1] = end
    return offsets
