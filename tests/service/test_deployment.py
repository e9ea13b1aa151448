"""The Docker files, as far as they can be checked without an engine, and real installs."""

import re
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import venv
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

from exemplar_jobs.runtime.settings import Settings
from exemplar_service.serve.redis_binary import find_redis_server
from tests.service.workload import TWO_PAIRS, has_exited
from tests.support.client import wait_until
from tests.support.redis_server import RedisServer
from tests.support.service import (
    EXEMPLAR,
    START_TIMEOUT_SECONDS,
    Process,
    Service,
    build_environment,
    serve,
    start_api,
)
from tests.support.shared import ROOT

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
FIT_SCRIPT = """
import sys, numpy, exemplar
assert exemplar.__file__.startswith(sys.prefix)
points = numpy.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
print(exemplar.AffinityPropagation().fit(points).cluster_centers_indices_.tolist())
"""


def interpolate_variables(value, **variables):
    """Substitute `${NAME:-default}` as Compose does."""
    return re.sub(r"\$\{(\w+):-(.*?)}", lambda match: variables.get(match[1], match[2]), value)


def get_compose_settings(role, **variables):
    return {
        name.removeprefix("EXEMPLAR_").lower(): interpolate_variables(value, **variables)
        for name, value in COMPOSE[role]["environment"].items()
    }


def test_compose_publishes_only_the_api_and_only_on_loopback():
    published = COMPOSE["api"]["environment"]["EXEMPLAR_PUBLISHED_AS"]
    ports = {name: service.get("ports") for name, service in COMPOSE.items()}
    assert ports == {"redis": None, "api": [published], "worker": None}
    assert interpolate_variables(published) == "127.0.0.1:8000:8000"


def get_mount_point(role, volume_name):
    return dict(volume.split(":") for volume in COMPOSE[role]["volumes"])[volume_name]


@contextmanager
def start_compose_valkey(directory):
    """Run the compose file's Valkey command and health check, with `directory` as /data."""
    service = COMPOSE["redis"]
    server = find_redis_server(Settings().cache_dir)
    client = str(server.with_name(server.name.replace("server", "cli")))
    health_check = service["healthcheck"]["test"][1].replace("valkey-cli", client)
    (directory / Path(get_mount_point("redis", "socket")).relative_to("/data")).mkdir(exist_ok=True)
    with Process(["env", "--chdir", directory, server, *service["command"][1:]]) as valkey:
        wait_until(lambda: subprocess.call(health_check, shell=True, cwd=directory) == 0)
        yield valkey


def get_compose_redis_url(role, directory):
    """Translate the role's EXEMPLAR_REDIS_URL through the socket volume into `directory`."""
    volume = get_mount_point("redis", "socket").replace("/data", str(directory))
    return get_compose_settings(role)["redis_url"].replace(get_mount_point(role, "socket"), volume)


@pytest.fixture
def valkey_directory():
    # tmp_path can exceed the maximum length of a Unix socket's path.
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def test_compose_valkey_has_no_tcp_port_and_opens_an_existing_volume(valkey_directory):
    assert COMPOSE["redis"].get("network_mode") == "none"
    with RedisServer() as previous, start_api(previous.url) as api:
        job = api.client.submit_job(TWO_PAIRS)
        shutil.copytree(
            previous.client.config_get("dir")["dir"], valkey_directory, dirs_exist_ok=True
        )
    with start_compose_valkey(valkey_directory) as valkey:
        assert psutil.Process(valkey.popen.pid).net_connections("inet") == []
        redis_url = get_compose_redis_url("api", valkey_directory)
        assert redis_url == get_compose_redis_url("worker", valkey_directory)
        # The API and the workers run as another user than Valkey.
        assert Path(redis_url.removeprefix("unix://")).stat().st_mode & stat.S_IWOTH
        with start_api(redis_url) as api:
            assert api.client.get_job(job["id"])["status"] == "queued"


@pytest.mark.parametrize("address", ["8000", "0.0.0.0:8000"])
def test_a_port_that_compose_publishes_more_widely_needs_keys(bare_redis, tmp_path, address):
    settings = get_compose_settings("api", EXEMPLAR_PUBLISH=address)
    settings |= {"redis_url": bare_redis.url, "storage_url": tmp_path.as_uri()}
    with Process([*EXEMPLAR, *COMPOSE["api"]["command"][1:-1], "0"], **settings) as api:
        assert api.popen.wait(60) == 1
        assert f"{address}:8000 could read and delete every job" in api.output


@pytest.mark.long
def test_service_starts_with_kubernetes_service_variables(tmp_path):
    link = "tcp://10.96.0.7:8000"
    injected = {"port": link, "port_8000_tcp": link, "service_host": "10.96.0.7"}
    injected |= {"redis_port": link, "api_port": link, "service_port": 8000}
    command = [*EXEMPLAR, "serve", "--port", "0"]
    with Service(command, data_dir=tmp_path, **injected) as service:
        wait_until(service.client.is_ready, START_TIMEOUT_SECONDS)
        assert service.client.compute_result(TWO_PAIRS)["n_clusters"] == 2
        assert service.get_events("process_died") == []


def test_compose_accepts_the_file():
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]) and not subprocess.call([*command, "version"]):
            subprocess.run([*command, "config", "--quiet"], cwd=ROOT, check=True)
            return
    pytest.skip("needs Docker Compose, though no engine")


@pytest.mark.long
def test_the_compose_commands_work_as_plain_processes(valkey_directory, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])

    def localize_command(command):
        programs = {
            "exemplar": Path(sys.executable).with_name("exemplar"),
            "python": sys.executable,
        }
        arguments = [w.replace("8000", port).replace("0.0.0.0", "127.0.0.1") for w in command[1:]]
        return [programs[command[0]], *arguments]

    def get_settings(role):
        values = get_compose_settings(role)
        redis_url = get_compose_redis_url(role, valkey_directory)
        return values | {"redis_url": redis_url, "storage_url": tmp_path.as_uri()}

    def is_healthy(role):
        check = localize_command(COMPOSE[role]["healthcheck"]["test"][1:])
        return subprocess.call(check, env=build_environment(**get_settings(role))) == 0

    assert not is_healthy("worker")
    with (
        start_compose_valkey(valkey_directory),
        Process(localize_command(COMPOSE["worker"]["command"]), **get_settings("worker")) as worker,
        Service(localize_command(COMPOSE["api"]["command"]), **get_settings("api")) as api,
    ):
        worker.wait_for_event("child_warm")
        api.client.headers["Host"] = "api:8000"
        assert api.client.compute_result(TWO_PAIRS)["n_clusters"] == 2
        assert (is_healthy("api"), is_healthy("worker")) == (True, True)


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_clusters_the_toy_problem(
    source, shared, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("venv", with_pip=True)
    pip = [tmp_path / "venv/bin/pip", "--quiet"]
    # Beside a name, some versions of pip take only a URL that has a host.
    package = "git+" + ROOT.as_uri().replace("file://", "file://localhost")
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", package], check=True)

    toy = shared / "data/papers/toyproblem.csv"
    points = np.loadtxt(toy, delimiter=",", skiprows=1)
    with serve(command=[tmp_path / "venv/bin/exemplar"], cache_dir=tmp_path / "cache") as service:
        assert service.client.compute_result({"input": {"points": points.tolist()}})[
            "exemplars"
        ] == [
            2,
            6,
            19,
        ]
        service.wait_for_event("kernels_compiled")
        processes = service.get_descendants()
        assert service.stop(signal.SIGINT) == 0
        assert all(map(has_exited, processes))

    def fit(cache):
        command, variables = (
            ["venv/bin/python", "-c", FIT_SCRIPT, toy],
            build_environment(cache_dir=cache),
        )
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    assert "exemplar[sklearn]" in fit("cache").stderr
    url = package.as_uri() if source == "wheel" else package
    subprocess.run([*pip, "install", f"exemplar[sklearn] @ {url}"], check=True)
    # The service has filled the one cache, and the other is cold.
    for cache, n_notices in ("cache", 0), ("cold", 1):
        process = fit(cache)
        assert process.stdout == "[2, 6, 19]\n", process.stderr
        assert process.stderr.count("is compiling") == n_notices
