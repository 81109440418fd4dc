"""Apache Kafka as a child process: one KRaft node."""

import re
import subprocess

from infra.services.kafka_jars import kafka_jars
from infra.services.local_server import (
    LOOPBACK,
    LocalServer,
    ServiceUnavailableError,
    find_program,
    free_ports,
)

MINIMUM_JAVA = 17
CLUSTER_ID = "driftrec-local-kafka-A"
JVM_OPTIONS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # Logs the ready message.
)
PROPERTIES = """\
node.id=1
process.roles=broker,controller
log.dirs=data
listeners=PLAINTEXT://{address},SASL://{sasl_address},CONTROLLER://{controller_address}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
controller.listener.names=CONTROLLER
controller.quorum.voters=1@{controller_address}
sasl.enabled.mechanisms=PLAIN
listener.name.sasl.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_{username}="{password}";
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
# The default would take a quarter of the heap.
log.cleaner.dedupe.buffer.size=8388608
"""


class LocalKafka(LocalServer):
    """A Kafka broker on loopback.

    It is open to all at `address`, and behind a SASL_PLAINTEXT/PLAIN login at `sasl_address`.
    """

    ready_message = "Kafka Server started"
    sasl_username = "tester"
    sasl_password = "made-up-for-tests"

    def __init__(self) -> None:
        self._java = [_find_java(), *JVM_OPTIONS, "-cp", str(kafka_jars() / "*")]
        super().__init__()
        self.address, self.sasl_address, controller_address = (
            f"{LOOPBACK}:{port}" for port in free_ports(3)
        )
        properties = PROPERTIES.format(
            address=self.address,
            sasl_address=self.sasl_address,
            controller_address=controller_address,
            username=self.sasl_username,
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


def _find_java() -> str:
    java = find_program("java", "default-jre-headless")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(\d+)', banner)
    if not version or int(version[1]) < MINIMUM_JAVA:
        raise ServiceUnavailableError(f"Kafka needs Java {MINIMUM_JAVA} or later, not: {banner}")
    return java
