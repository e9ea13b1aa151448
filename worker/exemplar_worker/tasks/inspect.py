"""Parses an upload once. Outputs the dataset's header and its stored representation."""

import msgspec

from exemplar_jobs.formats import Bytes
from exemplar_jobs.runtime.memory import compute_max_resident_bytes
from exemplar_jobs.schemas import Limits, UploadOptions
from exemplar_worker.files.reading import read_file
from exemplar_worker.tasks import Context, Outputs

SAMPLE_BYTES = 256 * 1024
# Beside its text, a cell takes an offset and, if it is a number, a value of at least 4 bytes.
MIN_CELL_BYTES = 8


def run(context: Context) -> Outputs:
    if _estimate_min_memory(context.payloads["upload"]) > compute_max_resident_bytes(
        context.memory_bytes
    ):
        raise MemoryError
    request = msgspec.json.decode(context.header)
    options, limits = UploadOptions(**request["options"]), Limits(**request["limits"])
    header, parts = read_file(context.payloads["upload"], options, limits)
    return {"output": [msgspec.json.encode(header)], "dataset": parts}


def _estimate_min_memory(file: Bytes) -> float:
    """Estimate a lower bound on the bytes needed to parse `file`, to reject it early."""
    sample = bytes(file[len(file) // 2 :][:SAMPLE_BYTES])
    n_cells = max(map(sample.count, b",;\t|")) * len(file) / max(len(sample), 1)
    return len(file) + MIN_CELL_BYTES * n_cells
