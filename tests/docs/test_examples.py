"""Each page's examples run in order, in one empty directory, against a live service."""

import re
import subprocess
import sys

import pytest

from tests.support.examples import PATH, parse_examples
from tests.support.service import build_environment
from tests.support.shared import ROOT

# These install, serve or measure. The tests of packaging and deployment run equivalents.
SETUP_COMMAND = re.compile(
    r"scripts/|\.ci/|\bpipx? |\bnpm |git clone|docker|exemplar (serve|api|worker)|benchmarks|pytest"
)
# The page on generated clients is run by tests/clients, which generates them first.
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if page.name != "clients.md" and page.exists()
]


def list_runnable_examples(page, url):
    return [
        example
        for example in parse_examples(page, url)
        if example.language == "python"
        or (example.language in ("sh", "bash") and not SETUP_COMMAND.search(example.code))
    ]


def run_shell(code, variables):
    """Run `code`, return its stdout, and update `variables` with those that it sets."""
    script = f"set -aeuo pipefail\n{code}\nenv -0 > .variables"
    process = subprocess.run(
        ["bash", "-c", script], env=variables, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, f"{code}\n{process.stdout}\n{process.stderr}"
    with open(".variables", encoding="utf-8") as file:
        variables.update(entry.split("=", 1) for entry in file.read().split("\0") if entry)
    return process.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_runnable_examples(page, "")], ids=lambda page: page.name
)
def test_page(page, service, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (tmp_path / ".curlrc").write_text("fail-with-body\nnoproxy = *\n")
    variables = build_environment(url=service.url) | {"PATH": PATH, "CURL_HOME": str(tmp_path)}
    namespace = {"__name__": "__main__"}
    for example in list_runnable_examples(page, service.url):
        if example.language == "python":
            exec(compile(example.code, page.name, "exec"), namespace)
            example.assert_output(capsys.readouterr().out)
        else:
            example.assert_output(run_shell(example.code, variables))
