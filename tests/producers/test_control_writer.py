from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from confluent_kafka import Consumer, TopicPartition

from driftrec.events.batch import erasures
from driftrec.events.wire import arrow
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.topics import control_topic
from driftrec.producers.control import ControlWriter


def test_concurrent_writes_are_each_in_kafka_once_when_they_return(brokers, topic):
    cluster = Cluster(brokers)
    writer = ControlWriter(cluster, topic)
    users = [f"{n:03}" for n in range(100)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda user: writer.write(erasures([user])), users))
    (end,) = cluster.offsets(control_topic(topic), range(1), "latest")
    with closing(Consumer({"bootstrap.servers": brokers, "group.id": topic})) as consumer:
        consumer.assign([TopicPartition(control_topic(topic), 0, 0)])
        batches = [arrow.decode(message.value()) for message in consumer.consume(end, 120)]
    assert sorted(user for batch in batches for user in batch["user"].to_pylist()) == users
