"""Writes a finished job's table or model as a file."""

import msgspec

from exemplar_jobs.formats.model_file import write_model_file
from exemplar_jobs.formats.stored_structs import ExportHeader
from exemplar_worker.inputs.loading import load_job_input
from exemplar_worker.results.model import StoredModel
from exemplar_worker.results.outcome import Outcome
from exemplar_worker.results.tables import build_cluster_table, build_row_table
from exemplar_worker.results.themes import cut_hierarchy
from exemplar_worker.results.writers import encode_csv, encode_parquet
from exemplar_worker.tasks import Context, Outputs

TABLES = {"rows": build_row_table, "clusters": build_cluster_table}
WRITERS = {"csv": encode_csv, "parquet": encode_parquet}


def run(context: Context) -> Outputs:
    header = msgspec.json.decode(context.header, type=ExportHeader)
    if header.fitted is not None:
        model = StoredModel.from_payload(context.payloads["model"]).drop_unused_categories()
        # An edge table's rows were known only once it had been read.
        count_field = "n_candidates" if header.fitted.schema.has_candidates else "n_rows"
        setattr(header.fitted.schema, count_field, model.n_rows)
        return {"output": write_model_file(header.fitted, model.to_payload())}
    job = load_job_input(context.payloads, has_run=True)
    outcome = cut_hierarchy(job, Outcome.from_json(context.payloads["result"]), header.n_clusters)
    return {"output": WRITERS[header.format](TABLES[header.table](job, outcome, header.columns))}
