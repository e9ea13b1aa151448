"""Records a store as this release writes it: `python -m tests.service.record_store NAME`.

Add one to `stores/` with each new format of a record, an input or a model. Never change an old one.
"""

import json
import sys
import tempfile
import zipfile
from pathlib import Path

from redis import Redis

from tests.service.workload import TWO_PAIRS, encode_npy, generate_points, suspend_processes
from tests.support.client import assert_status, wait_until
from tests.support.receiver import SECRET, Receiver
from tests.support.service import serve

STORES = Path(__file__).with_name("stores")
CENTURY = 100 * 365 * 24 * 3600
KEYED = {"json": TWO_PAIRS, "headers": {"Idempotency-Key": "recorded"}}
TABLE = b"id,x,y\na,0,0\nb,0,1\nc,9,9\nd,9,8\n"


def fill(client):
    """Make one of each kind of record, and return the answers that must not change."""
    table = client.upload_dataset(TABLE)
    array = client.upload_dataset(encode_npy(generate_points(4).repeat(3000, axis=1)))
    jobs = [
        assert_status(client.post("/v1/jobs?wait=60", **KEYED), 200),
        client.run_job({"input": {"dataset": table["id"]}}),
        client.run_job({"input": {"dataset": array["id"]}}),
        client.run_job({**TWO_PAIRS, "parameters": {"n_clusters": 1, "max_distance": 0}}),
    ]
    batch = client.submit_job({"jobs": [TWO_PAIRS]}, "/v1/batches")
    batch = assert_status(client.get(f"/v1/batches/{batch['id']}?wait=60"), 200)
    return {"jobs": jobs, "datasets": [table, array], "batches": [batch]}


def record(name):
    lasting = {f"{kind}_ttl_seconds": CENTURY for kind in ("max", "default", "dataset")}
    with (
        tempfile.TemporaryDirectory() as data_dir,
        Receiver() as receiver,
        serve(
            data_dir=data_dir, webhook_prefixes=receiver.url, webhook_secret=SECRET, **lasting
        ) as service,
    ):
        answers = fill(service.client)
        with (
            suspend_processes(service.get_descendants("worker")),
            Redis.from_url(service.redis_url) as redis,
        ):
            queued = service.client.submit_job({**TWO_PAIRS, "webhook_url": receiver.url})
            redis.delete(*redis.keys("rq:worker*"))
            redis.bgrewriteaof()
            wait_until(lambda: not redis.info("persistence")["aof_rewrite_in_progress"])
            with zipfile.ZipFile(STORES / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("answers.json", json.dumps({"fixed": answers, "queued": queued}))
                for pattern in ("redis/appendonlydir/*", "payloads/*/*"):
                    for path in Path(data_dir).glob(pattern):
                        archive.write(path, path.relative_to(data_dir))


if __name__ == "__main__":
    record(sys.argv[1])
