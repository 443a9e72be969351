"""Usage: python3 scripts/speed_chart.py

Draws docs/speed.svg from the first table of docs/performance.md that has a Ratio column.
Each row whose ratio is bold gets two bars: Lockstep's figure, and the lowest of the Flux columns.
"""

import re
import sys
from dataclasses import dataclass
from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
UNITS = {"ms": 0.001, "s": 1.0, "MiB": 1.0}
WIDTH, BARS_LEFT, LONGEST_BAR, ROW_HEIGHT = 720, 72, 510, 76
# The page shows through, so these have to stand out from both white and near black.
GREY, BLUE = "#6e7781", "#2f81f7"


@dataclass(frozen=True, order=True)
class Figure:
    value: float
    text: str


@dataclass(frozen=True)
class Row:
    title: str
    ours: Figure
    theirs: Figure
    ratio: str


def figure(cell: str) -> Figure:
    found = re.fullmatch(r"([\d,.]+) (\w+)", cell)
    if not found or found[2] not in UNITS:
        sys.exit(f"expected a number and one of {', '.join(UNITS)}, not {cell!r}")
    return Figure(float(found[1].replace(",", "")) * UNITS[found[2]], cell)


def headline_rows(page: str) -> list[Row]:
    lines = dropwhile(lambda line: "| Ratio |" not in line, page.splitlines())
    table = [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in takewhile(lambda line: line.startswith("|"), lines)
    ]
    rows, work = [], ""
    for values in table[2:]:
        cells = dict(zip(table[0], values, strict=True))
        work = cells["Work"] or work
        if cells["Ratio"].startswith("**"):
            flux = min(figure(cells[name]) for name in cells if name.startswith("Flux"))
            title = f"{work}: {cells['Measure']}"
            ratio = cells["Ratio"].strip("*")
            rows.append(Row(title, figure(cells["Lockstep"]), flux, ratio))
    return rows


def text(x: float, y: int, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}"{attributes}>{escape(content)}</text>'


def draw_row(row: Row, top: int) -> list[str]:
    shapes = [text(0, top + 16, row.title, ' font-weight="600"')]
    scale = LONGEST_BAR / max(row.ours, row.theirs).value
    for y, name, colour, size, note in [
        (top + 25, "Lockstep", BLUE, row.ours, f" ({row.ratio}x less)"),
        (top + 44, "Flux", GREY, row.theirs, ""),
    ]:
        length, fill = max(size.value * scale, 1), f' fill="{colour}"'
        shapes += [
            text(0, y + 12, name, fill),
            f'<rect x="{BARS_LEFT}" y="{y}" width="{length:.1f}" height="14"{fill}/>',
            text(BARS_LEFT + length + 8, y + 12, size.text + note, fill),
        ]
    return shapes


def draw(rows: list[Row]) -> str:
    height = ROW_HEIGHT * len(rows)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"',
        f'  width="{WIDTH}" font-family="sans-serif" font-size="14" fill="{GREY}">',
        "<title>Lockstep beside Flux. Shorter is better.</title>",
    ]
    for index, row in enumerate(rows):
        lines += draw_row(row, index * ROW_HEIGHT)
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    headlines = headline_rows((DOCS / "performance.md").read_text(encoding="utf-8"))
    if not headlines:
        sys.exit("docs/performance.md has no row with a bold ratio")
    (DOCS / "speed.svg").write_text(draw(headlines), encoding="utf-8")
