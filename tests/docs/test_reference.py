"""docs/reference.md is current."""

from docs.generate_reference import REFERENCE_PATH, render_reference


def test_reference_matches_the_source():
    committed = REFERENCE_PATH.read_text(encoding="utf-8")
    assert committed == render_reference(), "Run `python docs/generate_reference.py`."
