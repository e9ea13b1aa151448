"""The state that the steps of assigning roles to a table's columns share."""

from dataclasses import dataclass, field

from exemplar_jobs.formats.stored_structs import ColumnRoles, InputSchema, WarningMessage
from exemplar_jobs.schemas import Candidates, Input, Limits
from exemplar_jobs.tables.column_lookup import Columns

AMOUNT_ROLES = ("weight", "demand", "opening_cost", "capacity")
# The roles that one column has, and that the request field `{role}_column` assigns.
SINGLE_ROLES = ("id", "label", "role", "group", *AMOUNT_ROLES)


@dataclass
class TableContext:
    """The steps fill in `form`, `roles` and `warnings`, and only read the other fields."""

    request: Input | Candidates
    columns: Columns
    schema: InputSchema
    parent: InputSchema | None
    """The schema to match: the fitted job's for `predict`, and the rows' for candidates."""
    limits: Limits
    roles: ColumnRoles = field(default_factory=lambda: ColumnRoles([]))
    warnings: list[WarningMessage] = field(default_factory=list)

    @property
    def row_options(self) -> Input:
        """The request fields that only rows have. For candidates they are all unset."""
        return self.request if isinstance(self.request, Input) else Input()

    @property
    def has_candidates(self) -> bool:
        return self.schema.has_candidates or bool(self.parent and self.parent.has_candidates)

    @property
    def fitted_names(self) -> list[str]:
        return (self.parent.column_names or []) if self.parent else []

    @property
    def features_location(self) -> str:
        """The location of an error about the selection of features."""
        return "input.dataset" if self.request.columns is None else "input.columns"

    def list_unassigned(self) -> list[int]:
        """Return the indices of the columns that have none of the `SINGLE_ROLES`."""
        assigned = {getattr(self.roles, role) for role in SINGLE_ROLES}
        return [index for index in range(len(self.columns)) if index not in assigned]

    def list_coordinates(self) -> list[tuple[str, int]]:
        """Return each coordinate's name and column index. A column of vectors gives several."""
        coordinates: list[tuple[str, int]] = []
        for index in self.roles.features:
            name, length = self.columns[index].name, self.columns[index].length
            if length and self.schema.kind == "points" and index not in self.roles.categories:
                width = len(coordinates) + length
                self.limits.check_shape(self.columns.table.n_rows, width, "input.dataset")
                elements = range(length)[:: -1 if self.roles.swaps_axes else 1]
                coordinates += [(f"{name}[{element}]", index) for element in elements]
            else:
                coordinates.append((name, index))
        return coordinates

    def sort_as_fitted(self, features: list[int]) -> list[int]:
        """Return `features` in the order of `fitted_names`, if they have exactly those names."""
        folded = [name.casefold() for name in self.fitted_names]
        index_by_name = {self.columns[index].name.casefold(): index for index in features}
        is_same = len(index_by_name) == len(features) and sorted(index_by_name) == sorted(folded)
        return [index_by_name[name] for name in folded] if is_same else features
