"""Overlaps two stages of a pipeline, which pays because the kernels release the GIL."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor


def one_ahead[Item](
    items: Iterator[Item], overlap: Callable[[Item], bool]
) -> Generator[Item, None, None]:
    """The same items. While one for which `overlap` holds is in use, a thread makes the next."""
    with ThreadPoolExecutor(1) as pool:
        item = next(items, None)
        while item is not None:
            coming = pool.submit(next, items, None) if overlap(item) else None
            yield item
            item = coming.result() if coming else next(items, None)
