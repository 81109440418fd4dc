"""A self-signed certificate for servers on loopback."""

import subprocess
from pathlib import Path

from infra.services.local_server import LOOPBACK, find_program

_REQUEST = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"


def make_certificate(directory: Path) -> tuple[Path, Path]:
    """Returns the PEM files of the certificate and of its key."""
    certificate = directory / "certificate.pem"
    key = directory / "key.pem"
    command = [find_program("openssl", "openssl"), *_REQUEST.split()]
    command += ["-addext", f"subjectAltName=IP:{LOOPBACK}"]
    command += ["-keyout", str(key), "-out", str(certificate)]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
