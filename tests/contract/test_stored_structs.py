"""Renaming an attribute must not change what is stored."""

import ast
import inspect

import msgspec

from exemplar_jobs.formats import stored_structs


def test_every_field_states_its_stored_name():
    tree = ast.parse(inspect.getsource(stored_structs))
    fields = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)]
    assert fields
    assert [field for field in fields if "= field(name='" not in field] == []


def test_renamed_attributes_read_the_stored_names():
    flags = ["has_oddities", "may_hold_distances", "may_be_matrix", "may_be_triangle"]
    stored = {"form": {"kind": "points", "n_rows": 3}} | dict.fromkeys(flags, True)
    spec = msgspec.convert(stored | {"may_start_with_ids": True}, stored_structs.JobSpec)
    assert spec.has_non_finite
    assert spec.rejects_distance_edges
    assert spec.rejects_named_matrix
    assert spec.mirrors_triangle
    assert spec.rejects_leading_ids
