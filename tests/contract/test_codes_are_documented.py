"""Every code that a warning or an error can carry is in the reference."""

import ast

from exemplar_jobs.schemas.problems import make_field_error
from tests.support.shared import ROOT

# The index of the `code` argument, by callable name.
CODE_ARGUMENT_INDEX = {
    "WarningMessage": 0,
    "WarningMessage.from_message": 0,
    "Notice": 0,
    "warn": 0,
    "ClusteringError": 0,
    "ProblemError": 1,
    make_field_error.__name__: 2,
}


def find_codes(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func)
            name = name if name in CODE_ARGUMENT_INDEX else name.rpartition(".")[2]
            index = CODE_ARGUMENT_INDEX.get(name, len(node.args))
            for argument in node.args[index : index + 1]:
                if isinstance(argument, ast.Constant):
                    yield argument.value


def test_every_code_is_documented():
    sources = [*ROOT.glob("service/**/*.py"), *ROOT.glob("worker/**/*.py")]
    codes = {code for path in sources for code in find_codes(path)}
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert {"columns_ignored", "not_converged", "invalid_file"} <= codes
    assert {code for code in codes if f"`{code}`" not in reference} == set()
