import pyarrow as pa
from confluent_kafka import murmur2
from hypothesis import given
from hypothesis import strategies as st

from driftrec.tables.partitioning import home_of, homes_of


@given(st.lists(st.text(max_size=40), max_size=20), st.integers(1, 5000))
def test_an_id_goes_where_kafka_would_put_it(ids, count):
    expected = [murmur2(each.encode(), count) for each in ids]
    assert homes_of(pa.array(["before", *ids])[1:], count).tolist() == expected
    assert [home_of(each, count) for each in ids] == expected
