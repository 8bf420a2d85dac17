"""The lab's fixtures. Run the tests with ./dev test, which makes the lab."""
import subprocess
from typing import Iterator

import pytest

from lab import Lab, Services, plan


def pytest_sessionstart() -> None:
    if not plan.inside():
        raise pytest.UsageError("system tests run only inside the lab; use ./dev test")


@pytest.fixture(autouse=True)
def sanitizers_report_nothing() -> Iterator[None]:
    """Under ./dev sanitize, a fault fails its test even if a restart would have hidden it."""
    yield
    reports = ""
    for file in plan.SANITIZER_REPORTS.iterdir():
        reports += file.read_text(errors="replace")
        file.write_text("")
    assert not reports, reports


@pytest.fixture(scope="session")
def services() -> Iterator[Services]:
    with Services() as started:
        yield started


@pytest.fixture
def lab(services: Services) -> Iterator[Lab]:
    """The logs of syslog, the resolver and the origins start empty."""
    services.clear()
    with Lab(services) as fresh:
        yield fresh


@pytest.fixture(scope="module")
def module_lab(services: Services) -> Iterator[Lab]:
    """For fixtures whose servers or guests the tests of one file share."""
    with Lab(services) as shared:
        yield shared


@pytest.fixture
def posternd(lab: Lab) -> "subprocess.Popen[bytes]":
    return lab.posternd()


@pytest.fixture(params=["root", "alice"])
def user(request: pytest.FixtureRequest) -> str:
    """Runs a test once as root and once as an ordinary user."""
    return str(request.param)
