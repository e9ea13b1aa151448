"""Matches the names of a matrix's columns to those of its rows."""

import re
from collections.abc import Callable, Sequence

from exemplar_jobs.formats.stored_structs import Id
from exemplar_jobs.schemas.messages import Message
from exemplar_jobs.schemas.problems import make_field_error, quote_values
from exemplar_jobs.tables.column_names import is_default_numbering

# R prefixes an X to a column name that starts with a digit, and replaces punctuation by dots.
R_NAME_MANGLING = re.compile(r"^x(?=[\W\d_])|[\W_]")


def find_permutation(names: Sequence[Id], targets: Sequence[Id]) -> list[int] | None:
    """Return the index in `names` of each of `targets`, or None unless they are a permutation."""
    normalize: Callable[[Id], str]
    for normalize in (str, lambda name: R_NAME_MANGLING.sub("", str(name).casefold())):
        indices = {normalize(name): index for index, name in enumerate(names)}
        normalized = list(map(normalize, targets))
        if len(indices) == len(names) == len(targets) and indices.keys() == set(normalized):
            return [indices[name] for name in normalized]
    return None


def check_renaming(names: Sequence[Id], ids: Sequence[Id]) -> None:
    """Reject `ids` that mostly permute the rows' `names`, as a typo would rename the rows."""
    old_names, new_names = list(map(str, names)), list(map(str, ids))
    old_name_set = set(old_names)
    unknown = [name for name in new_names if name not in old_name_set]
    is_reordered = any(
        new != old and new in old_name_set for old, new in zip(old_names, new_names, strict=False)
    )
    if (
        is_reordered
        and 0 < 2 * len(unknown) < len(new_names)
        and not is_default_numbering(old_names)
    ):
        raise make_field_error(
            "input.ids",
            f"these are the names of the matrix's rows in another order, but no row is named "
            f"{quote_values(unknown, max_count=3)}",
        )


def reject_named_matrix(columns: Sequence[str], rows: Sequence[Id]) -> None:
    """Reject points whose column names are their row ids: a matrix would give wrong clusters."""
    is_square = len(columns) == len(rows) > 1
    if is_square and not is_default_numbering(columns) and find_permutation(columns, rows):
        raise make_field_error(
            "input.dataset",
            t"the columns have the names of the rows, like a matrix; set "
            t"{'read_as', 'distance':field} if smaller is closer, {'read_as', 'similarity':field} "
            t"if larger is, or else {'read_as', 'points':field}",
        )


def find_column_order(
    columns: Sequence[str], rows: Sequence[Id], advice: Message = ""
) -> list[int] | None:
    """Return each row's column index by name, or None if default names leave the order as is."""
    if (order := find_permutation(columns, rows)) is not None:
        return order
    names = list(map(str, rows))
    numbered = is_default_numbering(columns), is_default_numbering(names)
    shared = set(columns) & set(names)
    if all(numbered) or (any(numbered) and not shared):
        return None
    unmatched = [[name for name in side if name not in shared] for side in (columns, names)]
    mismatch = " and ".join(
        f"only {side} are named {quote_values(names, max_count=3)}"
        for side, names in zip(("columns", "rows"), unmatched, strict=True)
        if names
    )
    message = (
        f"the matrix's columns must have the names of its rows, but {mismatch or 'some repeat'}"
    )
    raise make_field_error("input.dataset", t"{message}{advice}")
