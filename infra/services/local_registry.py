"""A Schema Registry as a child process: Apicurio's, through its copy of Confluent's API."""

import shutil

from infra.services.local_server import LOOPBACK, LocalServer, find_program, free_ports
from infra.services.maven import fetched

VERSION = "2.3.1.Final"
ARTIFACT = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"


class LocalRegistry(LocalServer):
    """A Schema Registry on loopback, which keeps its schemas in memory."""

    ready_message = "Listening on"

    def __init__(self) -> None:
        self._java = find_program("java", "default-jre-headless")
        download = fetched(f"apicurio-{VERSION}", "dependency:copy", f"-Dartifact={ARTIFACT}")
        super().__init__()
        shutil.unpack_archive(next(download.iterdir()), self.directory)
        [self._port] = free_ports(1)
        self.address = f"http://{LOOPBACK}:{self._port}/apis/ccompat/v6"

    def _command(self) -> list[str]:
        return [
            self._java,
            "-Xmx256m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            f"-Dquarkus.http.host={LOOPBACK}",
            f"-Dquarkus.http.port={self._port}",
            "-jar",
            f"apicurio-registry-app-{VERSION}-runner.jar",
        ]
