"""The parser and the readers, called in process as the API and a worker call them."""

import io
import json

import msgspec
import numpy as np
import pytest

from exemplar_jobs.formats.stored_structs import DatasetHeader, JobSpec
from exemplar_jobs.schemas import Limits, ProblemError, UploadOptions
from exemplar_service.api.parsing.parsed_requests import parse_job, parse_predict
from exemplar_service.api.rendering import describe_dataset
from exemplar_worker.files.reading import read_file
from exemplar_worker.inputs.loading import load_job_input

LIMITS = Limits()


def encode_body(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def submit_body(body, limits=LIMITS, dataset=None):
    """Return the job that the API would accept, with the input's bytes in its payloads."""
    return finalize_request(parse_job(encode_body(body), limits), dataset)


def submit_predict(body, parent):
    header = msgspec.json.decode(parent.header, type=JobSpec)
    return finalize_request(parse_predict(encode_body(body), LIMITS, parent.id, header))


def finalize_request(parsed_requests, dataset=None):
    (parsed_request,) = parsed_requests
    job, parts = parsed_request.build_job(
        dict.fromkeys(parsed_request.dataset_ids.values(), dataset)
    )
    job.payloads = {"input": b"".join(parts)}
    return job


def load_inline_job(body):
    """Return the worker's loaded job for an inline request."""
    return load_job_input(submit_body(body).payloads)


def capture_problem(action, *arguments, **options):
    """Assert that `action` raises `ProblemError`, and return its problem."""
    with pytest.raises(ProblemError) as raised:
        action(*arguments, **options)
    return raised.value.problem


def encode_npy(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


class Upload:
    def __init__(self, content, limits=LIMITS, **options):
        content = content.encode() if isinstance(content, str) else content
        header, parts = read_file(memoryview(content), UploadOptions(**options), limits)
        self.limits = limits
        stored = msgspec.json.encode(header)
        self.header = msgspec.json.decode(stored, type=DatasetHeader)
        self.payload = b"".join(parts)
        self.summary = describe_dataset(stored)

    def load_job(self, parameters=None, **fields):
        """Return the worker's loaded job for this dataset, with `fields` added to `input`."""
        request = {"input": {"dataset": "d", **fields}, "parameters": parameters}
        job = submit_body(request, self.limits, self.header)
        return load_job_input({**job.payloads, "dataset": self.payload})

    def load_values(self, **fields):
        return self.load_job(**fields).arrays["values"].tolist()


def load_files(items, parameters=None):
    """Return the loaded job for an `input` with an `Upload` in place of each dataset id."""
    uploads = {}

    def register_upload(upload):
        uploads[name := f"d{len(uploads)}"] = upload
        return name

    body = json.dumps({"input": items, "parameters": parameters}, default=register_upload)
    (parsed_request,) = parse_job(body.encode(), LIMITS)
    _, parts = parsed_request.build_job({name: upload.header for name, upload in uploads.items()})
    payloads = {role: uploads[name].payload for role, name in parsed_request.dataset_ids.items()}
    return load_job_input({"input": b"".join(parts), **payloads})


def get_warning_codes(job):
    return [warning.code for warning in job.spec.warnings]
