import json
import shutil

import pytest

from tests.service.record_store import KEYED, STORES
from tests.support.client import assert_status, wait_until
from tests.support.service import serve


def drop_new_fields(current, recorded):
    if isinstance(recorded, dict):
        return {name: drop_new_fields(current[name], recorded[name]) for name in recorded}
    if isinstance(recorded, list):
        return [drop_new_fields(*pair) for pair in zip(current, recorded, strict=True)]
    return current


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_data_directory_of_an_earlier_format_opens(name, tmp_path):
    shutil.unpack_archive(STORES / f"{name}.zip", tmp_path)
    answers = json.loads((tmp_path / "answers.json").read_text())
    with serve(data_dir=tmp_path, warm=False) as service:
        client = service.client
        service.wait_for_event("child_warm")
        for route, records in answers["fixed"].items():
            for record in records:
                current = assert_status(client.get(f"/v1/{route}/{record['id']}"), 200)
                assert drop_new_fields(current, record) == record

        inline, from_table = answers["fixed"]["jobs"][:2]
        assert assert_status(client.post("/v1/jobs", **KEYED), 200)["id"] == inline["id"]
        assert client.wait_for_job(answers["queued"])["result"]["labels"] == [0, 0, 1, 1]
        if answers["queued"].get("webhook"):
            # This service has no prefixes, so the attempt ends with nothing sent.
            error = wait_until(
                lambda: client.get_job(answers["queued"]["id"])["webhook"]["last_error"]
            )
            assert "EXEMPLAR_WEBHOOK_PREFIXES" in error
        new_items = {"input": {"points": [[8, 8], [1, 0]]}}
        assert client.compute_result(new_items, f"/v1/jobs/{inline['id']}/predict")["labels"] == [
            1,
            0,
        ]
        assert "\nc,9,9,1," in client.get(f"/v1/jobs/{from_table['id']}/result.csv").text
        clusters = client.get(f"/v1/jobs/{inline['id']}/clusters.csv").text.splitlines()
        assert [line.split(",")[-5:-2] for line in clusters[1:]] == [["2", "2", "2"]] * 2
        for dataset in answers["fixed"]["datasets"]:
            columns = client.get(f"/v1/datasets/{dataset['id']}").json()["column_details"]
            assert {column.get("n_distinct") for column in columns} <= {None, 4}
            assert len(client.compute_result({"input": {"dataset": dataset["id"]}})["labels"]) == 4
