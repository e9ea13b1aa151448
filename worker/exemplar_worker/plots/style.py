"""Figure layout and colors shared by all plots."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from numpy.typing import NDArray

from exemplar_worker.plots.text import find_font_files, fit_text

UNASSIGNED_COLOR, MUTED_COLOR = "#b8b8b8", "#555555"
POINTS_PER_INCH = 72
# Saturated colors first. Grays are excluded, since they mark unassigned rows.
_TAB20 = colormaps["tab20"](np.arange(20))
PALETTE: NDArray[Any] = np.concatenate(
    [np.delete(_TAB20[0::2], 7, axis=0), np.delete(_TAB20[1::2], 7, axis=0)]
)
SATURATED_COLOR_COUNT = len(PALETTE) // 2
_MARGIN, _HEADER = 0.2, 0.85  # inches


@contextmanager
def use_plot_style() -> Iterator[None]:
    settings: dict[Any, Any] = {
        # Between dollar signs, Matplotlib would parse user text as mathtext.
        "text.parse_math": False,
        "font.family": list(find_font_files()),
        "font.size": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    # A warning about a missing glyph would put the user's text in the log.
    with rc_context(settings), warnings.catch_warnings(action="ignore"):
        yield


def create_figure(width: float, height: float) -> Figure:
    """Create a figure with a plot area of `width` x `height` inches below the header."""
    fraction = height / (height + _HEADER)
    layout = ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.08, rect=(0, 0, 1, fraction))
    return Figure((width, height + _HEADER), dpi=120, layout=layout)


def add_header(figure: Figure, title: str, notes: Iterable[str]) -> Figure:
    """Add `title`, and a subtitle of the distinct non-empty `notes`."""
    width, height = figure.get_size_inches()
    subtitle = "; ".join(dict.fromkeys(filter(None, notes)))
    subtitle = fit_text(subtitle[:1].upper() + subtitle[1:], (width - 2 * _MARGIN) * 7.5, 2)
    text_style = {"va": "top", "transform": figure.dpi_scale_trans, "in_layout": False}
    figure.text(_MARGIN, height - 0.16, title, text_style, fontsize=14, fontweight="bold")
    figure.text(_MARGIN, height - 0.45, subtitle, text_style, fontsize=9.5, color=MUTED_COLOR)
    return figure


def create_panels(
    count: int, width: float, height: float, **shared: bool
) -> tuple[Figure, list[Axes]]:
    """Create `count` panels of `width` x `height` inches in a nearly square grid."""
    n_columns = count if count <= 3 else int(np.ceil(np.sqrt(count)))
    n_rows = -(-count // n_columns)
    figure = create_figure(max(n_columns * width, 8), n_rows * height)
    panels = list(figure.subplots(n_rows, n_columns, squeeze=False, **shared).flat)  # type: ignore[call-overload]
    for unused in panels[count:]:
        unused.remove()
    return figure, panels[:count]


def freeze_layout(figure: Figure) -> None:
    """Run the layout engine once and disable it, so text can be positioned by measured size."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)


def encode_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    freeze_layout(figure)
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def sample_rows(rows: NDArray[Any], max_rows: int) -> NDArray[Any]:
    if len(rows) <= max_rows:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, max_rows, replace=False))
