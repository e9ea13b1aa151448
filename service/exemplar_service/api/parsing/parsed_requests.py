"""Parses a request body into jobs that are ready to store, with one class per `JobKind`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.model_file import read_model_file
from exemplar_jobs.formats.packing import encode_json_array, pack
from exemplar_jobs.formats.stored_structs import (
    MATRIX_KINDS,
    PAIR_CONSTRAINTS,
    DatasetHeader,
    Id,
    InputSchema,
    JobSpec,
    WarningMessage,
)
from exemplar_jobs.redis_store.connection import generate_id, to_milliseconds
from exemplar_jobs.redis_store.records import (
    Handle,
    NewJob,
    NewWebhook,
    PayloadReference,
    QueueName,
)
from exemplar_jobs.schemas import Input, JobKind, JobRequest, Limits, PredictRequest
from exemplar_jobs.schemas.problems import make_field_error, prefix_locations
from exemplar_jobs.schemas.requests import BatchOptions, JobOptions
from exemplar_jobs.tables.schema import resolve_schema
from exemplar_jobs.validation import (
    candidates,
    combinations,
    input_schema,
    matrices,
    pairs,
    per_row,
    planning,
    rules,
)
from exemplar_jobs.validation.model_header import check_model_header
from exemplar_service.api.parsing import arrays, raw_requests
from exemplar_service.api.parsing.candidates import ParsedCandidates
from exemplar_service.api.parsing.edges import read_edges
from exemplar_service.api.parsing.webhooks import create_webhook

# A small job takes well under a second, so it may use the queue that excludes long jobs.
MAX_SMALL_ROWS = 1_500
# With load or pair constraints, each search step solves an assignment problem.
MAX_SMALL_CONSTRAINED_ROWS = 200
MAX_SMALL_PREDICT_ROWS = 20_000
MAX_SMALL_CELLS = 2_500_000
# The time to compare strings is quadratic in their total length.
MAX_SMALL_TEXT_BYTES = 250_000
# So is the time of dynamic time warping.
MAX_SMALL_DTW_VALUES = 40_000
MAX_SMALL_EFFORT = {
    "effort": 1,
    "max_iter": 2_000,
    "convergence_iter": 500,
    "population": 30,
    "generations": 30,
    "rounds": 10,
}
# The estimated size of a result and its model: fixed, per row and per cluster.
OUTPUT_BYTES, OUTPUT_ROW_BYTES, OUTPUT_CLUSTER_BYTES = 4096, 24, 600


class ParsedRequest(ABC):
    """A parsed request. What depends on its dataset is checked later, by `finish`."""

    kind: ClassVar[JobKind]
    batch = BatchOptions()
    """The options of the batch that the job is in."""
    _variant: str
    _parameters: dict[str, Any]
    _fitted: InputSchema | None = None
    """The parent job's input schema, if this job's input must match it."""
    _parent_id: str | None = None
    _candidates: ParsedCandidates | None = None
    _location_prefix = ""
    """The prefix of error locations, such as `jobs[3].` in a batch."""

    def __init__(
        self, options: JobOptions, request_input: Input, raw: dict[str, Raw], limits: Limits
    ) -> None:
        self._options, self._input, self._limits = options, request_input, limits
        self.dataset_ids = _collect_dataset_ids(request_input)
        self._payloads: dict[str, Handle | PayloadReference] = {
            name: PayloadReference("dataset", dataset_id, "dataset")
            for name, dataset_id in self.dataset_ids.items()
        }
        for name in ("timeout_seconds", "ttl_seconds"):
            limits.check(f"max_{name}", getattr(options, name) or 0, name, "seconds")
        source = rules.get_source_field(request_input)
        self._arrays = arrays.read_row_arrays(raw, limits)
        ids = arrays.read_names(raw["ids"], Id, "input.ids", limits) if "ids" in raw else None
        self._ids = ids
        if ids is not None:
            per_row.check_ids(ids)
            self._arrays["ids"] = encode_json_array(ids)
        self._warnings: list[WarningMessage] = []
        self._schema = None if source == "dataset" else self._read_inline(source, raw, ids)

    @property
    def _method(self) -> input_schema.Method:
        return input_schema.Method(self._variant, self._parameters, self._fitted)

    def build_webhook(self, prefixes: Sequence[str]) -> NewWebhook | None:
        return create_webhook(self._options.webhook_url, prefixes, self._location_prefix)

    def build_job(self, headers: Mapping[str, DatasetHeader]) -> tuple[NewJob, list[memoryview]]:
        """Return the job and its input's unstaged buffers. `headers` is keyed by dataset id."""
        limits = self._limits
        datasets = {name: headers[dataset_id] for name, dataset_id in self.dataset_ids.items()}
        n_values = sum(array.size for array in self._arrays.values())
        n_values += sum(
            header.n_values or header.n_rows * header.n_columns for header in datasets.values()
        )
        with prefix_locations(self._location_prefix):
            if (dataset := datasets.get("dataset")) is None:
                assert self._schema is not None
                spec = JobSpec(self._schema, warnings=self._warnings)
            else:
                spec = resolve_schema(self._input, dataset, self._method, limits)
            self._check_input(spec, datasets)
        spec.variant, spec.is_predict = self._variant, self.kind is JobKind.PREDICT
        spec.parameters = {k: v for k, v in self._parameters.items() if k not in self._arrays}
        n_items = (spec.schema.n_rows or n_values) + (spec.schema.n_candidates or 0)
        n_dtw_values = n_items * spec.schema.n_columns * (spec.schema.metric == "dtw")
        is_small = (
            n_values <= MAX_SMALL_CELLS
            and n_dtw_values <= MAX_SMALL_DTW_VALUES
            and self._is_small(n_items)
        )
        return self._create_job(self._build_header(spec), is_small), pack(spec, self._arrays)

    def _build_header(self, spec: JobSpec) -> JobSpec:
        """Return the job's header, which a later `predict` is checked against."""
        return JobSpec(spec.schema, spec.variant)

    def _create_job(self, spec: JobSpec, is_small: bool) -> NewJob:
        limits, options = self._limits, self._options
        view = {"variant": spec.variant, "metadata": options.metadata, "parent_id": self._parent_id}
        ttl_seconds = options.ttl_seconds or min(limits.default_ttl_seconds, limits.max_ttl_seconds)
        return NewJob(
            id=generate_id(),
            kind=self.kind,
            queue=QueueName.SMALL if is_small else QueueName.LARGE,
            header=msgspec.json.encode(spec),
            view=msgspec.json.encode(view),
            timeout_ms=to_milliseconds(options.timeout_seconds or limits.max_timeout_seconds),
            ttl_ms=to_milliseconds(ttl_seconds),
            payloads=self._payloads,
            output_bytes=self._estimate_output_bytes(spec.schema),
        )

    def _estimate_output_bytes(self, schema: InputSchema) -> int:
        n_rows, n_clusters = schema.n_rows or 0, int(self._parameters.get("n_clusters", 0))
        return OUTPUT_BYTES + n_rows * OUTPUT_ROW_BYTES + n_clusters * OUTPUT_CLUSTER_BYTES

    @abstractmethod
    def _is_small(self, n_rows: int) -> bool:
        """Whether this kind of job takes well under a second for `n_rows`."""

    def _check_input(self, spec: JobSpec, datasets: dict[str, DatasetHeader]) -> None:
        schema = spec.schema
        if self._ids is not None:
            schema.n_rows = schema.n_rows or len(self._ids)
            per_row.check_length(len(self._ids), schema.n_rows or 1, "input.ids")
        if schema.n_rows is None or "found_ids" in self._arrays:
            per_row.check_order_is_known(self._arrays)
        else:
            per_row.check_row_arrays(self._arrays, schema.n_rows)

    def _read_inline(self, source: str, raw: dict[str, Raw], ids: list[Id] | None) -> InputSchema:
        location, limits, has_nulls = f"input.{source}", self._limits, False
        is_predict = self.kind is JobKind.PREDICT
        if (edges := self._input.edges) is not None:
            schema, edge_arrays = read_edges(edges, raw, ids, self._candidates, is_predict, limits)
            self._arrays |= edge_arrays
        elif source == "strings":
            strings = arrays.read_names(raw[source], str, location, limits)
            if not strings:
                raise make_field_error(location, "has no rows")
            self._arrays["strings"] = encode_json_array(strings)
            schema = InputSchema("strings", len(strings), 1)
        else:
            is_series = source == "points" and (self._fitted or self._input).metric == "dtw"
            read = arrays.read_series if is_series else arrays.read_rows
            self._arrays["values"], has_nulls = read(raw[source], location, limits)
            schema = InputSchema(source, *self._arrays["values"].shape[:2])
            schema.directed = bool(self._input.directed)
        schema.has_candidates = self._candidates is not None
        input_schema.complete_schema(schema, self._input, self._method, location)
        is_rectangular = is_predict or schema.has_candidates
        if source == "points":
            input_schema.check_inline_points(schema, self._arrays["values"], has_nulls, is_predict)
        if source in MATRIX_KINDS:
            matrices.check_matrix(
                self._arrays["values"],
                schema,
                location,
                is_rectangular=is_rectangular,
                has_ids=bool(ids),
            )
        if source in MATRIX_KINDS and not is_rectangular:
            values = matrices.complete_matrix(self._arrays["values"], schema, self._warnings)
            self._arrays["values"] = values
            schema.has_forbidden_pairs = has_nulls and matrices.count_forbidden_pairs(values) > 0
        return schema


class ParsedClusterJob(ParsedRequest):
    kind = JobKind.CLUSTER

    def __init__(self, raw_request: Any, limits: Limits, location_prefix: str = "") -> None:
        with prefix_locations(location_prefix):
            request, raw = raw_requests.validate_request(raw_request, JobRequest, limits)
            self._variant, self._location_prefix, parameters = (
                request.variant,
                location_prefix,
                request.parameters,
            )
            self._parameters = parameters.model_dump(exclude_defaults=True) if parameters else {}
            rules.check_parameters(self._variant, self._parameters, limits)
            planning.check_request(self._variant, request.input, self._parameters)
            if (candidate_options := request.input.candidates) is not None:
                candidates.check_fields(request.input, candidate_options)
                self._candidates = ParsedCandidates(candidate_options, raw, limits)
            super().__init__(request, request.input, raw, limits)
            self._pairs = {
                constraint: arrays.read_pairs(raw[constraint], f"input.{constraint}", limits)
                for constraint in PAIR_CONSTRAINTS
                if constraint in raw
            }
        self._arrays |= {
            f"{constraint}_ends": encode_json_array(endpoints)
            for constraint, endpoints in self._pairs.items()
        }
        self._arrays |= self._candidates.stored_arrays if self._candidates else {}

    def _check_input(self, spec: JobSpec, datasets: dict[str, DatasetHeader]) -> None:
        schema = spec.schema
        super()._check_input(spec, datasets)
        if self._candidates is not None:
            spec.candidates = self._candidates.build_spec(schema, datasets.get("candidates"))
        self._check_pairs(spec, datasets)
        combinations.check_groups_and_hierarchy(self._input, self._parameters, schema)
        rules.check_cluster_count(self._parameters, schema)
        rules.check_unit_is_stated(self._input, self._parameters, schema)
        rules.check_input_compatibility(self._variant, self._parameters, schema)

    def _check_pairs(self, spec: JobSpec, datasets: dict[str, DatasetHeader]) -> None:
        for constraint in PAIR_CONSTRAINTS:
            if constraint in datasets:
                pairs.check_dataset(constraint, datasets[constraint], self._limits)
        # Ids that come from a file are known only to the worker.
        may_find_ids = spec.columns is not None or "found_ids" in self._arrays
        if self._pairs and spec.schema.n_rows and (self._ids or not may_find_ids):
            rows = pairs.RowResolver(self._ids, spec.schema.n_rows)
            for constraint, endpoints in self._pairs.items():
                pairs.resolve_pairs(
                    constraint, endpoints, rows, pairs.create_error_factory(constraint)
                )

    def _is_small(self, n_rows: int) -> bool:
        has_constraints = planning.has_coupling_constraints(self._input, self._parameters)
        max_rows = MAX_SMALL_CONSTRAINED_ROWS if has_constraints else MAX_SMALL_ROWS
        is_low_effort = all(
            self._parameters.get(name, 0) <= limit for name, limit in MAX_SMALL_EFFORT.items()
        )
        text_bytes = len(self._arrays.get("strings", ()))
        return is_low_effort and n_rows <= max_rows and text_bytes <= MAX_SMALL_TEXT_BYTES


class ParsedPredictJob(ParsedRequest):
    kind = JobKind.PREDICT
    _fitted: InputSchema

    def __init__(self, raw_request: Any, limits: Limits, parent_id: str, parent: JobSpec) -> None:
        request, raw = raw_requests.validate_request(raw_request, PredictRequest, limits)
        self._variant, parameters = parent.variant, request.parameters
        self._parameters = parameters.model_dump(exclude_defaults=True) if parameters else {}
        self._fitted, self._parent_id = parent.schema, parent_id
        super().__init__(request, Input.model_construct(**dict(request.input)), raw, limits)
        self._payloads["fitted"] = PayloadReference("job", parent_id, "model")

    def _check_input(self, spec: JobSpec, datasets: dict[str, DatasetHeader]) -> None:
        super()._check_input(spec, datasets)
        rules.check_threshold(self._parameters, spec.schema)
        combinations.check_prediction(self._input, self._parameters, spec.schema, self._fitted)

    def _build_header(self, spec: JobSpec) -> JobSpec:
        if "grow" not in self._parameters:
            return super()._build_header(spec)
        n_rows = (self._fitted.n_rows or 0) + (spec.schema.n_rows or 0)
        return JobSpec(
            replace(self._fitted, n_rows=n_rows, has_threshold=True), spec.variant, {"grow": True}
        )

    def _is_small(self, n_rows: int) -> bool:
        max_rows = MAX_SMALL_ROWS if "grow" in self._parameters else MAX_SMALL_PREDICT_ROWS
        return n_rows <= max_rows and (self._fitted.n_rows or 0) <= MAX_SMALL_PREDICT_ROWS


class ParsedModelJob(ParsedRequest):
    """The file itself is the job's input. A worker checks the model in it."""

    kind = JobKind.MODEL

    def __init__(self, file: Bytes, limits: Limits, ttl_seconds: int | None) -> None:
        limits.check("max_ttl_seconds", ttl_seconds or 0, "query.ttl_seconds", "seconds")
        self._options, self._limits = JobOptions(ttl_seconds=ttl_seconds), limits
        self.dataset_ids, self._payloads, self._parameters = {}, {}, {}
        self._file, self._spec = memoryview(file), read_model_file(file)[0]
        check_model_header(self._spec, limits)

    def build_job(self, headers: Mapping[str, DatasetHeader]) -> tuple[NewJob, list[memoryview]]:
        return self._create_job(self._spec, self._is_small(len(self._file) // 8)), [self._file]

    def _estimate_output_bytes(self, schema: InputSchema) -> int:
        return OUTPUT_BYTES + 2 * len(self._file)

    def _is_small(self, n_rows: int) -> bool:
        return n_rows <= MAX_SMALL_CELLS


def _collect_dataset_ids(request_input: Input) -> dict[str, str]:
    """Return the ids of the datasets that a job references, keyed by payload name."""
    ids = {
        "dataset": request_input.dataset,
        "candidates": request_input.candidates.dataset if request_input.candidates else None,
        **{
            constraint: getattr(request_input, f"{constraint}_dataset")
            for constraint in PAIR_CONSTRAINTS
        },
    }
    return {name: dataset_id for name, dataset_id in ids.items() if dataset_id is not None}


def parse_job(body: Bytes, limits: Limits) -> list[ParsedRequest]:
    return raw_requests.parse_body(
        body, raw_requests.RAW_JOB, lambda job: [ParsedClusterJob(job, limits)], limits
    )


def parse_predict(
    body: Bytes, limits: Limits, parent_id: str, parent: JobSpec
) -> list[ParsedRequest]:
    """Parse a `predict` request. `parent` is the header of the fitted job."""
    return raw_requests.parse_body(
        body,
        raw_requests.RAW_PREDICT,
        lambda job: [ParsedPredictJob(job, limits, parent_id, parent)],
        limits,
    )


def parse_model(body: Bytes, limits: Limits, ttl_seconds: int | None) -> list[ParsedRequest]:
    return [ParsedModelJob(body, limits, ttl_seconds)]


def parse_batch(body: Bytes, limits: Limits) -> list[ParsedRequest]:
    return raw_requests.parse_body(
        body, raw_requests.RAW_BATCH, lambda batch: _parse_batch_jobs(batch, limits), limits
    )


def _parse_batch_jobs(batch: Any, limits: Limits) -> list[ParsedRequest]:
    jobs: list[Any] = []
    if raw_requests.is_array(batch.jobs):
        for part in arrays.iterate_slices(
            batch.jobs, raw_requests.RAW_JOB, "jobs", arrays.AFTER_OBJECT
        ):
            jobs += part
            limits.check("max_batch_jobs", len(jobs), "jobs", "jobs or more")
    if not jobs:
        raise make_field_error("jobs", "must be an array of at least one job")
    options = raw_requests.parse_batch_options(batch)
    requests: list[ParsedRequest] = [
        ParsedClusterJob(job, limits, f"jobs[{n}].") for n, job in enumerate(jobs)
    ]
    for request in requests:
        request.batch = options
    return requests
