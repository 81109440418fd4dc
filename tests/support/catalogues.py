"""Small random catalogues, and a plain model of what writes do to them."""

import numpy as np
from hypothesis import strategies as st

from driftrec.events.details import Details, detail_events
from driftrec.tables.ids import UNKNOWN

NAMES = st.sampled_from("xyz")
TEXTS = st.sampled_from(["a", "b", "é", "1", "01", "a rather long text"])
NUMBERS = st.sampled_from([0, 1, 1.5, -2, 2**53])
SCALARS = TEXTS | NUMBERS | st.booleans()
ATTRIBUTES = st.dictionaries(
    NAMES, SCALARS | st.lists(SCALARS, max_size=6) | st.sampled_from([None, ""])
)
WRITES = st.lists(
    st.tuples(
        st.sampled_from("abcdefgh"),
        st.builds(Details, st.none(), st.none() | st.lists(TEXTS), st.none() | ATTRIBUTES),
    ),
    min_size=1,
    max_size=8,
)


def write(catalogue, writes):
    catalogue.write(detail_events(writes), np.full(len(writes), UNKNOWN, np.int32))


def merged(old, written):
    """An item's attributes after a write."""
    if written is None:
        return old
    both = old | written if written else {}
    return {name: value for name, value in both.items() if value not in (None, "", [])}
