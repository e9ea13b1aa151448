"""The code blocks of the README and the docs, and checks of their output.

A block fenced as `json output` or `text output` shows part of the previous block's output. A block
below `<!-- not run: reason -->` is skipped.
"""

import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

FENCE = re.compile(r"(<!-- not run: .+ -->\n+)?^```(\w*)( output)?\n((?s:.*?))^```$", re.MULTILINE)
DEFAULT_URL = re.compile(r"(http://)?(127\.0\.0\.1|localhost):8000")
# The test interpreter's directory comes first, so that its installed commands are used.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@dataclass
class Example:
    language: str
    code: str
    output_language: str | None = None
    output: str = ""

    def assert_output(self, actual_output):
        assert not re.search(r"""status["']: ?["']failed""", actual_output), actual_output
        if self.output_language == "json":
            assert_contains(json.loads(actual_output), json.loads(self.output))
            return
        normalized_output = " ".join(actual_output.split())
        for line in self.output.splitlines():
            pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
            assert re.search(pattern, normalized_output), f"{line!r} is not in:\n{actual_output}"


def assert_contains(actual, expected):
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_contains(actual[name], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=5e-3)
    elif expected != "...":
        assert actual == expected


def parse_examples(page, url):
    runnable, previous = [], None
    for not_run, language, is_output, code in FENCE.findall(page.read_text(encoding="utf-8")):
        if is_output:
            previous.output_language, previous.output = language, code
            continue
        previous = Example(language, DEFAULT_URL.sub(url, code))
        if not not_run:
            runnable.append(previous)
    return runnable
