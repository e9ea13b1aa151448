"""Reads `input.candidates`."""

from msgspec import Raw

from exemplar_jobs.formats.packing import Arrays, encode_json_array, select_by_prefix
from exemplar_jobs.formats.stored_structs import (
    CANDIDATES_PREFIX,
    DatasetHeader,
    Id,
    InputSchema,
    JobSpec,
)
from exemplar_jobs.schemas import Candidates, Limits
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_jobs.tables.schema import resolve_candidates_schema
from exemplar_jobs.validation import candidates, per_row
from exemplar_service.api.parsing import arrays


class ParsedCandidates:
    """The candidates' inline fields. `build_spec` combines them with their dataset."""

    def __init__(self, request: Candidates, raw: dict[str, Raw], limits: Limits) -> None:
        self.request, self._limits = request, limits
        self.ids: list[Id] | None = None
        raw = select_by_prefix(raw, CANDIDATES_PREFIX)
        with candidates.relocate_candidate_errors():
            self._arrays = arrays.read_row_arrays(raw, limits)
            if "ids" in raw:
                self.ids = arrays.read_names(raw["ids"], Id, "input.ids", limits)
                if not self.ids:
                    raise make_field_error("input.ids", "has no candidates")
                per_row.check_ids(self.ids)
            self._lengths = [len(values) for values in self._arrays.values()]
            if "points" in raw:
                self._arrays["values"], _ = arrays.read_rows(raw["points"], "input.points", limits)

    @property
    def stored_arrays(self) -> Arrays:
        stored = self._arrays | ({} if self.ids is None else {"ids": encode_json_array(self.ids)})
        return {CANDIDATES_PREFIX + name: values for name, values in stored.items()}

    @property
    def n_inline(self) -> int:
        """The number of candidates in the inline arrays, or 0 if there are none."""
        return len(self.ids) if self.ids else max(self._lengths, default=0)

    def build_spec(self, rows: InputSchema, dataset: DatasetHeader | None) -> JobSpec:
        """Return the candidates' spec, and set `rows.n_candidates` if it is known."""
        candidates.check_input_kind(self.request, rows)
        with candidates.relocate_candidate_errors():
            if dataset is not None:
                spec = resolve_candidates_schema(self.request, dataset, rows, self._limits)
            elif (points := self._arrays.get("values")) is not None:
                spec = candidates.build_array_spec(rows, points.shape)
                candidates.check_points(spec.schema, points, "input.points")
            else:
                spec = JobSpec(
                    candidates.derive_candidate_schema(
                        rows, rows.n_candidates or len(self.ids or ())
                    )
                )
            count = spec.schema.n_rows = spec.schema.n_rows or None
            if rows.n_candidates not in (None, count):
                message = f"has {count:,} rows, but the matrix has {rows.n_candidates:,} columns"
                raise make_field_error("input.dataset", message)
            if count is None:
                per_row.check_order_is_known(self._arrays, "input.candidates.ids")
            else:
                per_row.check_length(
                    len(self.ids or range(count)), count, "input.ids", "candidates"
                )
                per_row.check_row_arrays(self._arrays, count, noun="candidates")
        rows.n_candidates = count
        return spec
