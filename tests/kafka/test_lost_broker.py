"""One broker of three is lost, and stays away."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from driftrec.errors import UnavailableError
from driftrec.kafka.cluster import Cluster
from infra.services import LocalKafkaCluster
from infra.services.commands import eventually


def test_no_client_goes_on_asking_the_lost_one(start_service):
    """Each is told of a controller at random, so some of them lose theirs."""
    kafka = start_service(LocalKafkaCluster)
    clients = [Cluster(kafka.address) for _ in range(8)]
    facts = {client.ensure_topic("events") for client in clients}
    kafka.nodes[3].kill()

    def answer(client):
        with suppress(UnavailableError):
            return client.offsets("events", range(1), "latest") and client.facts("events")

    with ThreadPoolExecutor(len(clients)) as pool:
        assert set(pool.map(lambda client: eventually(lambda: answer(client)), clients)) == facts
