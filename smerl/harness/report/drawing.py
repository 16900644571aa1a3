"""What all figures share: colours, grids, error bars, legends, and SVG in which users' names stay text."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from textwrap import fill
from typing import Any, Literal, TypeVar

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from smerl.harness.report.statistics import Estimate

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c510a"]  # Okabe and Ito
MOST_LINES, MOST_TICKS = len(COLOURS), 10
BARS = "Bars are 95% t intervals over seeds."
T = TypeVar("T")

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # the viewer's fonts know more scripts than ours, and an editor can change the words
    "svg.hashsalt": "smerl",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Chart:
    """A figure that is drawn only when it is wanted, since drawing is most of a report's time."""

    name: str
    """The name that its exported file gets."""
    title: str
    note: str
    draw: Callable[[], Figure]
    plots: int = 1

    def svg(self) -> str:
        text = io.StringIO()
        with rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = self.draw()
            ConstrainedLayoutEngine().execute(figure)
            figure.set_layout_engine(None)  # or saving would draw everything twice
            figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        return text.getvalue()


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def shade(palette: str, share: float) -> str:
    """CSS for a cell of a heat map, with text that can be read on it."""
    return _shade(palette, round(255 * min(max(share, 0), 1)))


@cache
def _shade(palette: str, step: int) -> str:
    red, green, blue, _ = colormaps[palette](step / 255)
    ink = "#000" if 0.299 * red + 0.587 * green + 0.114 * blue > 0.5 else "#fff"
    return f"background:{to_hex((red, green, blue))};color:{ink}"


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def fit(text: str, width: int, lines: int = 2) -> str:
    """Wrap and shorten `text` to so many `lines`, without the control characters that XML forbids."""
    text = printable(text)
    room = width * lines - (width // 2 if lines > 1 else 0)
    return fill(text if len(text) <= room else f"{text[: room // 2]}…{text[1 - room // 2 :]}", width)


def legend(figure: Figure, keys: Mapping[str, Artist], title: str = "method · checkpoint rule") -> None:
    labels = [" " + fit(label, 50, 3) for label in keys]  # matplotlib hides a label that starts with an underscore
    columns = 140 // (8 + min(50, max(map(len, labels), default=0)))
    lines = sum(label.count("\n") + 1 for label in labels) / columns
    figure.set_figheight(figure.get_figheight() + 0.18 * max(0, lines - 2))  # or it would squeeze the plots flat
    figure.legend(list(keys.values()), labels, loc="outside upper center", ncols=columns, title=title, title_fontsize=8)


def leading(
    items: Sequence[T], score: Callable[[T], Estimate | None], keep: T | None = None, most: int = MOST_LINES
) -> tuple[list[T], str]:
    """The `most` best `items` by `score`, in their order and with `keep`, and a note if any are left out."""
    if len(items) <= most:
        return list(items), ""
    ranks = [np.inf if item == keep else value.mean if (value := score(item)) else -np.inf for item in items]
    best = sorted(np.argsort(np.negative(ranks), kind="stable")[:most])
    drawn = f"{most - 1} are drawn, and the baseline" if keep else f"{most} are drawn"
    return [items[place] for place in best], f" Of {len(items)} lines, the best {drawn}."


def plot_grid(plots: int, sharey: Literal["all", "col", "none"] = "none") -> tuple[Figure, list[Axes]]:
    columns = min(2, plots)
    rows = -(-plots // columns)
    figure = Figure(figsize=(10, 2.9 * rows + 0.8), layout="constrained")
    grid = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for axes in grid[plots:]:
        axes.remove()
    for axes in grid[:plots]:
        axes.grid(axis="y", alpha=0.3)
        axes.locator_params(nbins=6)
    return figure, grid[:plots]


def cap_percent(grid: list[Axes]) -> None:
    """Limit the y axes to about 0 to 100%, which a t interval may far exceed."""
    for axes in grid:
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, -3), min(high, 103))


def as_points(estimates: Sequence[Estimate | None], percent: bool) -> np.ndarray:
    """The means and margins of `estimates`, as an array of shape (2, estimates)."""
    points = np.array([(x.mean, x.margin or 0) if x else (np.nan, 0) for x in estimates]).reshape(-1, 2).T
    return 100 * points if percent else points


def plot_bars(axes: Axes, x: np.ndarray, points: np.ndarray, number: int, **style: Any) -> Artist:
    means, margins = points
    axes.vlines(x, means - margins, means + margins, colour(number), lw=0.8)
    return axes.plot(x, means, color=colour(number), marker="o", ms=4, lw=1.8, **style)[0]


def set_ticks(axes: Axes, places: Sequence[float] | np.ndarray, labels: Sequence[str]) -> None:
    step = -(-len(labels) // MOST_TICKS)
    axes.set_xticks(places[::step], labels[::step])


def legend_key(number: int, marker: str = "o") -> Artist:
    return Line2D([], [], color=colour(number), marker=marker, ms=4)
