"""Text, tables and plots as one HTML page that needs nothing else, and fits a phone."""

import io
from collections.abc import Iterable
from contextlib import AbstractContextManager
from html import escape
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from adp_ros.display.tables import Table
from adp_ros.errors import AdpError

PLOT_WIDTH_INCHES = 5.4
PLOT_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}
NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
HEAD = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 1150px; margin: 1.5em auto; padding: 0 1em; color: #222 }
h1 { font-size: 1.3em } h1, p { overflow-wrap: anywhere } svg { width: 100%; height: auto }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 440px), 1fr)); gap: 1em 2em }
.table { display: inline-block; vertical-align: top; max-width: 100%; overflow-x: auto; margin: 1em 2.5em 1em 0 }
table { border-collapse: collapse } th { border-bottom: 1px solid #888 }
td, th { padding: .15em .6em; text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
td:first-child, th:first-child { text-align: left; padding-left: 0 }
@media (max-width: 600px) { .table { display: block; margin-right: 0 } }
"""


def plot_style() -> AbstractContextManager[None]:
    """Make and save figures inside this."""
    return matplotlib.rc_context(PLOT_STYLE)


def new_figure(height_inches: float) -> Figure:
    return Figure(figsize=(PLOT_WIDTH_INCHES, height_inches), layout="constrained")


def heading(text: str) -> str:
    return f"<h1>{escape(text)}</h1>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def table(rows: Table) -> str:
    header, *others = rows
    body = "".join(_row("td", row) for row in others)
    return f'<div class="table"><table>{_row("th", header)}{body}</table></div>'


def plots(figures: Iterable[Figure]) -> str:
    pictures = []
    for figure in figures:
        file = io.StringIO()
        figure.savefig(file, format="svg", metadata=NO_METADATA)
        svg = file.getvalue()
        pictures.append(svg[svg.index("<svg") :])  # without the XML declaration, which has no place inside a page
    return f'<div class="plots">{"".join(pictures)}</div>'


def write(path: Path, title: str, parts: list[str]) -> None:
    start = f'<!doctype html><html lang="en">{HEAD}<title>{escape(title)}</title><style>{STYLE}</style>'
    try:
        path.write_text("\n".join([start, *parts, "</html>\n"]), encoding="utf-8", errors="replace")
    except OSError as error:
        raise AdpError(f"Cannot write the page {path} ({error.strerror}). Choose another --html.") from error


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
