"""Fixtures for real services and data, and the rules of a test run."""

import os
import re
import uuid
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from infra import services

pytest_plugins = ["tests.support.commands"]

# The first example of a property may wait for a kernel to compile.
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

EXCUSED_SKIP = re.compile(r"\b(GPU|Docker)\b")
FIRST = ("tests/system/test_package.py", "tests/cli/", "tests/system/", "")
"""One worker compiles the installed package's kernels while the other compiles ours. Long tests
follow, so that both end together."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "data_dir" in item.fixturenames:
            item.add_marker("real_data")
    items.sort(key=lambda item: [item.nodeid.startswith(path) for path in FIRST].index(True))


def pytest_sessionfinish(session):
    """Under DRIFTREC_TEST_STRICT, a missing service or data set must not pass for a success."""
    if not os.environ.get("DRIFTREC_TEST_STRICT"):
        return
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in terminal.stats.get("skipped", []):
        _path, _line, reason = report.longrepr
        if not EXCUSED_SKIP.search(reason):
            terminal.write(f"\nDRIFTREC_TEST_STRICT forbids skipping {report.nodeid}", red=True)
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


@contextmanager
def skip_if_unavailable():
    try:
        yield
    except services.ServiceUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def local_kafka():
    """A broker that a test may break, provided that it leaves it running: see `outage`."""
    with skip_if_unavailable(), services.LocalKafka() as server:
        yield server


@pytest.fixture(scope="session")
def brokers(request):
    with services.kafka(lambda: nullcontext(request.getfixturevalue("local_kafka"))) as address:
        yield address


@pytest.fixture
def topic():
    """A name that no other test uses. The topic is not created."""
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def redis_url():
    with skip_if_unavailable(), services.redis() as url:
        yield url


@pytest.fixture(scope="module")
def registry_url():
    with skip_if_unavailable(), services.LocalRegistry() as server:
        yield server.address


@pytest.fixture
def start_service():
    """Starts a service that ends with the test."""
    with ExitStack() as stack:

        def start(service, *arguments):
            with skip_if_unavailable():
                return stack.enter_context(service(*arguments))

        yield start


@pytest.fixture
def local_redis(start_service):
    """Takes server arguments and returns a running `LocalRedis` of the test's own."""
    return lambda *arguments: start_service(services.LocalRedis, *arguments)


@pytest.fixture
def prometheus(start_service):
    """Takes a list of `host:port` targets and returns the URL of a Prometheus scraping them."""
    return lambda targets: start_service(services.prometheus, targets)


@pytest.fixture(scope="session")
def data_dir():
    directory = os.environ.get("DRIFTREC_DATA")
    if not directory:
        pytest.skip("set DRIFTREC_DATA to the folder of rating data sets")
    return Path(directory)
