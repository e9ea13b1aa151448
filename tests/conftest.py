import pytest

from tests.support.client import wait_until
from tests.support.service import serve
from tests.support.shared import SHARED

LONG_TEST_SECONDS = 1800


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests that take minutes")


def pytest_make_parametrize_id(val, argname):
    """Archive bytes contain timestamps, and test ids must be equal in every process."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("long"):
            item.add_marker(pytest.mark.timeout(LONG_TEST_SECONDS))
            if not config.getoption("--long"):
                item.add_marker(pytest.mark.skip(reason="takes minutes; run with --long"))


@pytest.fixture(scope="session")
def service():
    """One `exemplar serve` with default settings. Tests share it and must leave it usable."""
    with serve() as running_service:
        yield running_service


@pytest.fixture(autouse=True)
def _drain_service(request):
    """Delete earlier tests' unfinished jobs before a test that uses the shared service."""
    if "service" not in request.fixturenames:
        return
    client = request.getfixturevalue("service").client

    def is_idle():
        for status in ("queued", "running"):
            for job in client.get("/v1/jobs", params={"status": status}).json()["items"]:
                client.delete(f"/v1/jobs/{job['id']}")
        activity_metrics = ("exemplar_queue_depth", "exemplar_jobs_running")
        return not any(
            value for key, value in client.get_metrics().items() if key[0] in activity_metrics
        )

    wait_until(is_idle, 120)


@pytest.fixture(scope="session")
def client(service):
    return service.client


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the data in ../shared")
    return SHARED
