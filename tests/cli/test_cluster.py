"""End-to-end tests of `exemplar cluster`, run as a subprocess."""

import csv
import json
import os
import pty
import signal
import socket
import subprocess
from contextlib import suppress

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import typer

from exemplar_service.cli import app
from exemplar_service.cluster.errors import CommandError
from exemplar_service.cluster.request import build_job_request
from tests.support.client import wait_until
from tests.support.service import EXEMPLAR, Process, build_environment, start_api

TABLE = "name;x;y\nAnn;0;0,5\nBob;0;1,5\nCy;0;2,5\nDee;9;7,5\nEve;9;8,5\nFay;9;9,5\n"
LONG_RUNNING_OPTIONS = ["--textbook", "--max-iter", "1000000", "--convergence-iter", "1000000"]


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "people.csv").write_text(TABLE)
    np.save(tmp_path / "long.npy", np.random.default_rng(0).normal(size=(3_000, 2)))
    return tmp_path


def run_cluster(*arguments, stdin=None, **settings):
    return subprocess.run(
        [*EXEMPLAR, "cluster", *map(str, arguments)],
        env=build_environment(**settings) | {"COLUMNS": "200"},
        input=stdin,
        capture_output=True,
        text=True,
    )


def read_column(text, name):
    return [row[name] for row in csv.DictReader(text.splitlines())]


def test_candidates_and_pairs_are_read_from_extra_files(directory, service):
    (directory / "sites.csv").write_text("y,x,site,rent\n1,0,north,1\n8,9,south,1\n0,9,dear,99\n")
    (directory / "pairs.csv").write_text("one;other\nAnn;Zed\n")
    options = ["--candidates", "sites.csv", "--opening-cost-column", "rent", "--url", service.url]
    uploads = service.client.get("/v1/datasets").json()
    completed = run_cluster("people.csv", *options, "--clusters-output", "plan.csv")
    assert "Load" in completed.stdout, completed.stderr
    assert read_column((directory / "plan.csv").read_text(), "site") == ["north", "south"]
    completed = run_cluster("people.csv", *options, "--cannot-link", "pairs.csv")
    assert "--cannot-link: row 1 (line 2 of the file), column 'column_2': 'Zed'" in completed.stderr
    assert service.client.get("/v1/datasets").json() == uploads
    assert "would overwrite" in run_cluster("people.csv", *options, "-o", "sites.csv").stderr


def test_without_a_url_a_temporary_service_is_started_and_cleaned_up(directory, monkeypatch):
    (temp_directory := directory / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(temp_directory))
    completed = run_cluster("people.csv", "-k", 2, "-o", "out.csv", "--plot", "out.png")
    assert completed.returncode == 0, completed.stderr
    assert "2 clusters from 6 rows" in completed.stdout
    assert "Columns: x, y" in completed.stdout
    assert read_column((directory / "out.csv").read_text(), "exemplar") == ["Bob"] * 3 + ["Eve"] * 3
    assert (directory / "out.png").read_bytes().startswith(b"\x89PNG")
    assert list(temp_directory.iterdir()) == []
    assert not [
        p for p in psutil.process_iter(["environ"]) if is_test_subprocess(p, temp_directory)
    ]


def is_test_subprocess(process, temp_directory):
    return (process.info["environ"] or {}).get("TMPDIR") == str(
        temp_directory
    ) and process.pid != os.getpid()


def test_command_reads_stdin_and_writes_stdout(service):
    completed = run_cluster(
        "-", "-k", 2, "-o", "-", "--columns", "X, y", stdin=TABLE, url=service.url
    )
    assert read_column(completed.stdout, "cluster") == ["0", "0", "0", "1", "1", "1"]
    job = json.loads(
        run_cluster("people.csv", "--json", "--seed", 0, "--preference", 0, url=service.url).stdout
    )
    assert job["result"]["parameters"]["preference"] == 0


def test_a_column_of_names_is_clustered_as_strings_and_shown_as_text(service):
    names = "name,class\n[red]a\x1b[2J,u\n[red]b\x1b[2J,u\nzzzzzzzzzzzz,v\n"
    completed = run_cluster("-", "-k", 3, stdin=names, url=service.url)
    assert completed.stdout.startswith("Only the column 'name' was clustered on, as strings.")
    assert "levenshtein" in completed.stdout
    assert r"[red]a\x1b[2J" in completed.stdout


@pytest.mark.parametrize(
    ("content", "expected_prefix"),
    [
        ("a:1.5:2\nb:3.5:4\nc:5.5:6\n", "Each whole line was clustered as a string."),
        ("id,note,x\n1,a,5\n2,b,7\n3,c,1\n", "Only the column 'x' was left to cluster on."),
    ],
)
def test_fallback_note_precedes_the_summary(service, content, expected_prefix):
    assert run_cluster("-", stdin=content, url=service.url).stdout.startswith(expected_prefix)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        (["absent.csv"], 2, "does not exist"),
        (["people.csv", "--metric", "nearness"], 2, "--metric: Input should be 'sqeuclidean'"),
        (["people.csv", "-o", "./people.csv"], 2, "would overwrite the input"),
        (["people.csv", "--plot", "nowhere/out.png"], 2, "folder that exists"),
        (
            ["people.csv", "--id-column", "n_clusters"],
            2,
            "--id-column: the table has no column 'n_clusters'",
        ),
        (["people.csv", "--min-similarity", 1], 2, "use --max-distance"),
        (["people.csv", "-k", 7], 2, "--n-clusters: 7 clusters need as many rows"),
        (["people.csv", "-k", 1, "--max-distance", 1], 1, "--n-clusters"),
        (["people.csv", "-k", 2, "--max-load", 2], 1, "For 2, --max-load must be at least 3"),
    ],
)
def test_failures_have_their_own_exit_codes(
    service, directory, arguments, exit_code, expected_message
):
    completed = run_cluster(*arguments, url=service.url)
    assert (completed.returncode, completed.stdout) == (exit_code, "")
    assert expected_message in completed.stderr
    assert (directory / "people.csv").read_text() == TABLE


def test_summary_lists_approximations(service):
    options = ["--variant", "landmark", "--n-landmarks", 50, "-k", 3]
    result = json.loads(run_cluster("long.npy", *options, "--json", url=service.url).stdout)[
        "result"
    ]
    approximation = result["approximations"][0]["code"].replace("_", " ")
    completed = run_cluster("long.npy", *options, "--plot", "out.png", url=service.url)
    assert f"Approximations: {approximation}" in completed.stdout
    assert "Wrote out.png" in completed.stdout


def test_unreachable_service_or_missing_key_exits_with_3(service):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        completed = run_cluster(
            "people.csv", "--url", f"127.0.0.1:{unused_socket.getsockname()[1]}"
        )
    assert (completed.returncode, "No answer" in completed.stderr) == (3, True)
    key = "a-key-that-is-long-enough"
    with start_api(service.redis_url, api_keys=key) as api:
        completed = run_cluster("people.csv", url=api.url)
        assert (completed.returncode, "EXEMPLAR_API_KEY" in completed.stderr) == (3, True)
        assert run_cluster("people.csv", url=api.url, api_key=key).returncode == 0


def test_ctrl_c_cancels_the_job(service, client):
    with Process(
        [*EXEMPLAR, "cluster", "long.npy", *LONG_RUNNING_OPTIONS], url=service.url
    ) as command:
        (job,) = wait_until(lambda: client.get("/v1/jobs?status=running").json()["items"])
        assert command.stop(signal.SIGINT) == 130
    assert client.wait_for_job(job, timeout_seconds=10)["status"] == "cancelled"


def test_a_terminal_shows_progress(service):
    master_fd, slave_fd = pty.openpty()
    command = [*EXEMPLAR, "cluster", "long.npy", *LONG_RUNNING_OPTIONS]
    variables = build_environment(url=service.url) | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, env=variables, stdout=slave_fd, stderr=slave_fd) as process:
        os.close(slave_fd)
        output = b""
        with open(master_fd, "rb", buffering=0) as reader, suppress(OSError):
            while b"clusters" not in output:
                output += reader.read(4096)
            process.terminate()
            reader.readall()
    assert b"iteration" in output
    assert process.returncode == 130


def test_help_lists_common_options_first_and_tuning_options_last():
    words = run_cluster("--help").stdout.split()
    options = ["--n-clusters", "--variant", "--read-as", "--skip-rows", "--url", "--damping"]
    assert sorted(options, key=words.index) == options


@pytest.mark.parametrize(
    ("file", "options", "method", "n_rows"),
    [
        ("misc/penguins.csv", [], "auto, gower", 344),
        pytest.param("papers/mushrooms.csv", [], "auto, gower", 8_124, marks=pytest.mark.long),
        ("misc/city-names.csv", ["--variant", "ap"], "ap, levenshtein", 3_085),
        ("text/company-names.csv", [], "auto, ngram", 2_379),
        pytest.param(
            "large/world-cities.csv.gz",
            ["--metric", "haversine", "--variant", "ap"],
            "ap, haversine",
            68_729,
            marks=pytest.mark.long,
        ),
    ],
)
def test_clusters_of_real_files_have_high_purity(
    service, shared, directory, file, options, method, n_rows
):
    outputs = ["-o", "out.csv", "--plot", "out.png", "--label-column", "class"]
    completed = run_cluster(shared / "data" / file, *options, *outputs, url=service.url)
    assert f"from {n_rows:,} rows ({method}" in completed.stdout
    text = (directory / "out.csv").read_text()
    classes, clusters = np.array(read_column(text, "class")), np.array(read_column(text, "cluster"))
    majority_counts = [
        np.unique(classes[clusters == c], return_counts=True)[1].max() for c in set(clusters)
    ]
    assert sum(majority_counts) / n_rows > 0.7
    assert (directory / "out.png").stat().st_size > 20_000


def parse_options(*arguments):
    command = typer.main.get_command(app).commands["cluster"]
    return command.make_context("cluster", ["people.csv", *arguments]).params


@pytest.mark.parametrize(
    ("arguments", "variant"),
    [
        ([], "auto"),
        (["--scale", "none", "--cut", "2", "--group-column", "y"], "auto"),
        (["-k", "2", "--variant", "auto"], "auto"),
        *(
            ([option, "1"], "ap")
            for option in ("-k", "--preference", "--max-distance", "--max-load")
        ),
        *(([flag], "ap") for flag in ("--textbook", "--certify", "--rectangular")),
        (["--must-link", "people.csv"], "ap"),
    ],
)
def test_default_variant_is_auto_unless_an_option_requires_ap(arguments, variant):
    assert build_job_request(parse_options(*arguments))["variant"] == variant


def test_column_weights_may_name_columns_with_commas():
    options = parse_options("--column-weights", "price, net=2,b=.5", "--column-weights", "c=1e1")
    assert build_job_request(options)["input"]["column_weights"] == {
        "price, net": 2,
        "b": 0.5,
        "c": 10,
    }
    with pytest.raises(CommandError, match="such as price=2"):
        build_job_request(parse_options("--column-weights", "price"))


def test_the_summary_explains_each_cluster_and_the_files_follow_the_cut(directory, service):
    completed = run_cluster("people.csv", "--url", service.url, "--model-output", "people.model")
    assert "2 clusters from 6 rows (auto" in completed.stdout, completed.stderr
    assert "0 Bob 3 0.667 x 0 (all 4.5)" in " ".join(completed.stdout.split())
    assert service.client.post(
        "/v1/models", content=(directory / "people.model").read_bytes()
    ).is_success
    options = ["-k", 4, "--cut", 2, "-o", "out.parquet", "--output-columns", "name"]
    completed = run_cluster("people.csv", "--url", service.url, *options)
    table = pq.read_table(directory / "out.parquet").to_pydict()
    assert (list(table)[:2], table["cluster"]) == (["name", "cluster"], [0, 0, 0, 1, 1, 1])
    assert f"0 {table['exemplar'][0]} 3 " in " ".join(completed.stdout.split())
    assert f"1 {table['exemplar'][-1]} 3 " in " ".join(completed.stdout.split())


@pytest.mark.parametrize("options", [["--max-distance", 0.4], ["-k", 2]])
def test_records_use_ngram_with_a_threshold_or_a_cluster_count(service, options):
    file = "name,street\nAcme Ltd,1 High St\nACME,1 High St\nZenith,9 Mill Rd\nZenith,9 Mill Road\n"
    completed = run_cluster("-", "--url", service.url, "-o", "-", *options, stdin=file)
    assert "(ap, ngram" in completed.stderr
    assert read_column(completed.stdout, "cluster") == ["0", "0", "1", "1"]
