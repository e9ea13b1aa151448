"""Reading a 100 MB CSV, against pandas in the same run.

"Read" is Exemplar's reader in process, from bytes to typed, stored columns. "Upload" is the whole
`POST /v1/datasets`, which also takes the file through HTTP and the disk to a worker and back.
"""

import io
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import format_duration, measure_median_time, print_heading, print_row
from exemplar_jobs.schemas import Limits, UploadOptions
from exemplar_worker.files.reading import read_file
from tests.support.client import Client

FILE_BYTES = 100_000_000
SAMPLE_ROWS = 20_000


def generate_tables() -> Iterator[tuple[str, pd.DataFrame, dict[str, str]]]:
    rng = np.random.default_rng(0)

    def generate_numbers(n_columns: int, n_rows: int = SAMPLE_ROWS) -> pd.DataFrame:
        return pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")

    yield "10 columns, 6 decimals", generate_numbers(10).round(6), {}
    yield "384 columns, all digits", generate_numbers(384, 1_000), {}
    yield "semicolons, decimal commas", generate_numbers(10).round(4), {"sep": ";", "decimal": ","}
    mixed = generate_numbers(6).round(3).mask(rng.random((SAMPLE_ROWS, 6)) < 0.02)
    mixed.insert(0, "name", [f"item {number}" for number in range(SAMPLE_ROWS)])
    mixed["town"] = rng.choice(["Zürich", "Bern, West", "Basel"], SAMPLE_ROWS)
    yield "text, quotes and blanks", mixed, {}
    edges = pd.DataFrame(rng.integers(1_000_000, size=(SAMPLE_ROWS, 2)), columns=["from", "to"])
    yield "edge list", edges.assign(score=rng.random(SAMPLE_ROWS).round(4)), {}


def build_csv(table: pd.DataFrame, dialect: dict[str, str]) -> bytes:
    header, _, rows = table.to_csv(index=False, **dialect).encode().partition(b"\n")
    return header + b"\n" + rows * round(FILE_BYTES / len(rows))


def read_with_pandas(file: bytes, dialect: dict[str, str]) -> None:
    pd.read_csv(io.BytesIO(file), **dialect)


def upload_and_delete(client: Client, file: bytes) -> None:
    client.delete(f"/v1/datasets/{client.upload_dataset(file)['id']}")


def run_suite(service):
    print_heading("File", "pandas", "Read", "Upload")
    for name, table, dialect in generate_tables():
        file = build_csv(table, dialect)
        actions = (
            partial(read_with_pandas, file, dialect),
            partial(read_file, file, UploadOptions(), Limits()),
            partial(upload_and_delete, service.client, file),
        )
        pandas_seconds, *exemplar_times = (measure_median_time(action)[0] for action in actions)
        print_row(
            name,
            format_duration(pandas_seconds),
            *(
                f"{format_duration(seconds)} ({seconds / pandas_seconds:.1f}x)"
                for seconds in exemplar_times
            ),
        )
