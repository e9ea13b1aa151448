"""Mutations of valid bodies and files either load or raise `ProblemError`, and nothing else."""

import gzip
import io
import random

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from exemplar_jobs.schemas import Limits, ProblemError
from exemplar_service.api.parsing.parsed_requests import parse_batch, parse_job
from exemplar_worker.inputs.loading import load_job_input
from tests.support.offline import (
    Upload,
    encode_body,
    encode_npy,
    finalize_request,
    load_files,
    submit_body,
    submit_predict,
)

LIMITS = Limits(max_rows=10_000, max_cells=10**6, max_edges=10**5, max_unpacked_bytes=10**7)
ROUNDS = [1, pytest.param(25, marks=pytest.mark.long)]
# fmt: off
TOKENS = [
    b",", b";", b"\t", b" ", b"\n", b"\r", b"\n\n", b'"', b"#", b"[", b"]", b"{", b"}", b":", b"-",
    b".", b"%", b"$", b"(", b"\0", b"\xff", b"\xef\xbb\xbf", b"\\ud800", b"null", b"NaN", b"NA",
    b"inf", b"true", b"1e999", b"1e308", b"0", b"007", b"9" * 30, b"1,234", b"[]", b"{}", b"id",
    "\u2212".encode(), "\u0663".encode(), b"Total",
]
# fmt: on
PER_ROW = {"ids": ["a", "b"], "weights": [1, 2], "exemplar_roles": ["never", "always"]}
CANDIDATES = {
    "ids": ["s", 1],
    "opening_costs": [1, 2],
    "capacities": [None, 2],
    "roles": ["always"] * 2,
}
BODIES = [
    {"input": {"points": [[1, 2.5], [None, 4]], "missing": "mean", "true_labels": [1, "a"]}},
    {"input": {"distance": [[0, 1], [None, 0]], **PER_ROW}, "parameters": {"preference": [1, 2]}},
    {"input": {"edges": {"source": ["a"], "target": ["b"], "similarity": [1], "n": 2}, **PER_ROW}},
    {"input": {"edges": {"source": [0, 1], "target": [1, 2], "similarity": [1, 2]}}},
    {
        "input": {
            "points": [[1]],
            "candidates": {"points": [[1], [2]], **CANDIDATES},
            "demands": [1],
        }
    },
    {"input": {"distance": [[1], [2]], "candidates": {}, "cannot_link": [[0, 1]]}},
    {
        "input": {
            "edges": {"source": ["a"], "target": ["s"], "distance": [1]},
            "candidates": CANDIDATES,
        }
    },
    {"input": {"strings": ["a", "é"]}, "metadata": {"a": [1]}, "ttl_seconds": 5},
    {"input": {"points": [[1]]}, "variant": "genetic", "parameters": {"population": 4, "seed": 1}},
]
FRAME = pd.DataFrame({"id": list("abc"), "x": [1.5, None, 3], "y": [1, 2, 3], "k": list("uuv")})
READ_OPTIONS = [
    {"missing": "mean"},
    {"label_column": "k", "weight_column": "y", "metric": "gower"},
    *({"read_as": kind} for kind in ("distance", "edges", "strings")),
]
ROWS = {"points": [[1, 2], [3, 4], [5, 6]], "ids": list("abc")}


def write_to_bytes(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def build_seed_files():
    return [
        FRAME.to_csv().encode(),
        b'Title\n\nid;x;y\n"a";1.234,5;2\nb;-0,5;3 %\nTotal;1234;5\n',
        b",a,b\na,0,1\nb,inf,0\n",
        b"# x y\n1 2 3\n4 5 6\n",
        b"x\n1,5\n2\n",
        "name\nZürich\nBern\n".encode("utf-16"),
        gzip.compress(b"1,2\n3,4\n", mtime=0),
        encode_npy(np.eye(3)),
        encode_npy(np.array([(1.0, "a")], "f8,U1")),
        encode_npy(
            sparse.csr_array(np.eye(3)), lambda f, m: sparse.save_npz(f, m, compressed=False)
        ),
        write_to_bytes(FRAME.to_parquet),
        write_to_bytes(FRAME.to_excel),
    ]


def generate_mutations(seeds, count):
    rng = random.Random(0)
    for _ in range(count):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.choice([1, 1, 2, 5])):
            start = rng.randrange(len(data) + 1)
            replacement = rng.choice(
                [b"", rng.choice(TOKENS), rng.choice(TOKENS), rng.randbytes(1)]
            )
            data[start : start + rng.choice([0, 1, len(replacement), 4])] = replacement
        yield bytes(data)


def is_accepted(action, data):
    try:
        action(data)
    except ProblemError as error:
        size = len(error.problem.model_dump_json())
    except BaseException as error:
        error.add_note(f"on {data!r}")
        raise
    else:
        return True
    assert size < 4_000
    return False


@pytest.mark.parametrize("rounds", ROUNDS)
def test_mutated_bodies_are_accepted_or_rejected(rounds):
    parents = [submit_body(body) for body in BODIES]

    def load_input(job):
        load_job_input(job.payloads).to_items()

    actions = [
        lambda data: load_input(finalize_request(parse_job(data, LIMITS))),
        lambda data: load_input(
            finalize_request(parse_batch(b'{"jobs": [%b]}' % data, LIMITS)[:1])
        ),
        *(lambda data, p=p: load_input(submit_predict(data, p)) for p in parents[:4]),
    ]
    cases = generate_mutations([encode_body(body) for body in BODIES], 4_000 * rounds)
    outcomes = {is_accepted(action, data) for data in cases for action in actions}
    assert outcomes == {True, False}


@pytest.mark.parametrize("rounds", ROUNDS)
def test_mutated_files_are_accepted_or_rejected(rounds):
    def load_input(data):
        upload = Upload(data, LIMITS)
        for fields in READ_OPTIONS:
            is_accepted(lambda _, fields=fields: upload.load_job(**fields).to_items(), data)

    assert {
        is_accepted(load_input, data)
        for data in generate_mutations(build_seed_files(), 700 * rounds)
    } == {True, False}


@pytest.mark.parametrize("rounds", ROUNDS)
def test_mutated_candidate_and_pair_files_are_accepted_or_rejected(rounds):
    def load_input(data):
        upload = Upload(data, LIMITS)
        costs = {"dataset": upload, "capacity_column": "y"}
        for input_fields in (
            ROWS | {"candidates": {"dataset": upload}},
            ROWS | {"must_link_dataset": upload},
            {"distance": np.eye(3).tolist(), "candidates": costs},
            {"dataset": upload, "read_as": "distance", "candidates": {}},
            {"dataset": upload, "read_as": "distance_edges", "candidates": costs},
        ):
            is_accepted(
                lambda _, input_fields=input_fields: load_files(input_fields).to_items(), data
            )

    seeds = [*build_seed_files(), b"from,to\na,b\nb,c\n", b"s,t,y\na,a,1\nb,b,2\n"]
    assert {is_accepted(load_input, data) for data in generate_mutations(seeds, 200 * rounds)} == {
        True,
        False,
    }
