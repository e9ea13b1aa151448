"""Paths of the checkout and of the optional papers, data sets and cases next to it."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
