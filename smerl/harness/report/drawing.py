"""What all figures share: colours, legends, and SVG in which users' names stay text."""

import io
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from textwrap import fill
from typing import Any

from matplotlib import colormaps, rc_context
from matplotlib.artist import Artist
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

COLOURS = [
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#555555",
    "#8c510a",
]  # after Okabe and Ito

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
    """For its file."""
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


def fit(text: str, width: int, lines: int = 2) -> str:
    """`text` in a box, without the control characters that XML forbids."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    room = width * lines - width // 2 * (lines > 1)
    return fill(text if len(text) <= room else f"{text[: room // 2]}…{text[1 - room // 2 :]}", width)


def legend(figure: Figure, keys: Mapping[str, Artist], title: str) -> None:
    labels = [" " + fit(label, 50, 3) for label in keys]  # matplotlib hides a label that starts with an underscore
    columns = 140 // (8 + min(50, max(map(len, labels), default=0)))
    lines = sum(label.count("\n") + 1 for label in labels) / columns
    figure.set_figheight(figure.get_figheight() + 0.18 * max(0, lines - 2))  # or it would squeeze the plots flat
    figure.legend(list(keys.values()), labels, loc="outside upper center", ncols=columns, title=title, title_fontsize=8)
