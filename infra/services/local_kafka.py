"""Apache Kafka as child processes: one KRaft node, or three."""

import re
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from infra.services.certificates import make_certificate
from infra.services.kafka_jars import kafka_jars
from infra.services.local_server import (
    LOOPBACK,
    LocalServer,
    ServiceUnavailableError,
    find_program,
    free_ports,
)

_LISTENERS = 4
MINIMUM_JAVA = 17
CLUSTER_ID = "driftrec-local-kafka-A"
JVM_OPTIONS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # Logs the ready message.
)
PROPERTIES = """\
node.id={node_id}
process.roles=broker,controller
log.dirs=data
listeners=PLAINTEXT://{address},SASL://{sasl_address},TLS://{tls_address},\
CONTROLLER://{controller_address}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL:SASL_PLAINTEXT,TLS:SASL_SSL,\
CONTROLLER:PLAINTEXT
controller.listener.names=CONTROLLER
controller.quorum.voters={voters}
listener.name.sasl.sasl.enabled.mechanisms=PLAIN
listener.name.sasl.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required \
user_{username}="{password}" user_{restricted_username}="{password}";
listener.name.tls.sasl.enabled.mechanisms=OAUTHBEARER
listener.name.tls.oauthbearer.sasl.jaas.config=\
org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
unsecuredLoginStringClaim_sub="{username}";
ssl.keystore.type=PEM
ssl.keystore.location=keystore.pem
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:{username}
auto.create.topics.enable=false
default.replication.factor={replicas}
min.insync.replicas={majority}
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=1
offsets.topic.replication.factor={replicas}
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor={replicas}
transaction.state.log.min.isr={majority}
# The default would take a quarter of the heap.
log.cleaner.dedupe.buffer.size=8388608
"""


class LocalKafka(LocalServer):
    """A Kafka broker on loopback.

    It is open to all at `address`. At `sasl_address` it takes a SASL_PLAINTEXT/PLAIN login, and at
    `tls_address` a SASL_SSL/OAUTHBEARER login with an unsigned token. `sasl_username` may do
    anything, and `restricted_username`, with the same password, only what ACLs allow.
    """

    ready_message = "Kafka Server started"
    sasl_username = "tester"
    restricted_username = "restricted"
    sasl_password = "made-up-for-tests"

    def __init__(self, node_id: int = 1, ports: Sequence[Sequence[int]] | None = None) -> None:
        """In a cluster, `ports` has those of every node's listeners. Nodes count from 1."""
        self._java = [_find_java(), *JVM_OPTIONS, "-cp", str(kafka_jars() / "*")]
        super().__init__()
        ports = ports or [free_ports(_LISTENERS)]
        self.address, self.sasl_address, self.tls_address, controller_address = (
            f"{LOOPBACK}:{port}" for port in ports[node_id - 1]
        )
        self.certificate, key = make_certificate(self.directory)
        (self.directory / "keystore.pem").write_text(key.read_text() + self.certificate.read_text())
        properties = PROPERTIES.format(
            node_id=node_id,
            address=self.address,
            sasl_address=self.sasl_address,
            tls_address=self.tls_address,
            controller_address=controller_address,
            voters=",".join(f"{n}@{LOOPBACK}:{own[-1]}" for n, own in enumerate(ports, 1)),
            replicas=len(ports),
            majority=len(ports) // 2 + 1,
            username=self.sasl_username,
            restricted_username=self.restricted_username,
            password=self.sasl_password,
        )
        (self.directory / "server.properties").write_text(properties)
        self._format_storage()

    def _format_storage(self) -> None:
        arguments = ["format", "--cluster-id", CLUSTER_ID, "--config", "server.properties"]
        subprocess.run(
            [*self._java, "kafka.tools.StorageTool", *arguments],
            cwd=self.directory,
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def _command(self) -> list[str]:
        return [*self._java, "kafka.Kafka", "server.properties"]


class LocalKafkaCluster:
    """Three brokers on loopback. Each has every partition, and any one of them may be lost."""

    def __init__(self) -> None:
        free = free_ports(3 * _LISTENERS)
        ports = [free[n::3] for n in range(3)]
        self.nodes = {node_id: LocalKafka(node_id, ports) for node_id in (1, 2, 3)}
        self.address = ",".join(node.address for node in self.nodes.values())

    def __enter__(self) -> Self:
        try:
            with ThreadPoolExecutor() as pool:  # none is ready before a majority runs
                list(pool.map(LocalKafka.start, self.nodes.values()))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        for node in self.nodes.values():
            node.__exit__()


def _find_java() -> str:
    java = find_program("java", "default-jre-headless")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', banner)
    if not version or int(version[1]) < MINIMUM_JAVA:
        raise ServiceUnavailableError(f"Kafka needs Java {MINIMUM_JAVA} or later, not: {banner}")
    return java
