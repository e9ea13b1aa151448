"""The worker's tasks, called in process on the payloads that the API would store."""

import json

import msgspec

from exemplar_jobs.formats.stored_structs import JobSpec
from exemplar_service.api.parsing.parsed_requests import parse_job, parse_predict
from exemplar_worker.tasks import Context, import_task
from tests.support.offline import LIMITS

MEMORY_BYTES = 2**30


def run_task(kind, payloads, header=b"{}"):
    outputs = import_task(kind)(Context(header, payloads, None, MEMORY_BYTES))
    return {name: b"".join(parts) for name, parts in outputs.items()}


def run_request(request, parent_header=None, model=None):
    """Return the finished job's payloads. `request` has an `Upload` in place of each dataset id."""
    uploads = {}

    def register_upload(upload):
        uploads[dataset_id := f"d{len(uploads)}"] = upload
        return dataset_id

    body = json.dumps(request, default=register_upload).encode()
    if model is None:
        (parsed_request,) = parse_job(body, LIMITS)
    else:
        parent = msgspec.json.decode(parent_header, type=JobSpec)
        (parsed_request,) = parse_predict(body, LIMITS, "parent", parent)
    job, parts = parsed_request.build_job({name: upload.header for name, upload in uploads.items()})
    payloads = {role: uploads[name].payload for role, name in parsed_request.dataset_ids.items()}
    payloads |= {"input": b"".join(parts)} | ({} if model is None else {"fitted": model})
    return payloads | run_task(job.kind.value, payloads, job.header)


def export_table(payloads, file_format):
    return run_task("export", payloads, json.dumps({"format": file_format}).encode())["output"]
