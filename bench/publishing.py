"""Writes the tables of results into docs/performance.md, and draws the README's plot from them."""

import math
import re
from pathlib import Path

from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PLOTTED = "One LM iteration"


def table(rows):
    """Markdown, in which a figure that misses its target is bold."""
    lines = [f"| {' | '.join(rows[0])} |", "|---" * len(rows[0]) + "|"]
    for row in rows:
        cells = {name: cell(value) for name, value in row.items()}
        if row.get("Ratio", 1) < row.get("Target", 0):
            cells["Ratio"] = f"**{cells['Ratio']}**"
        if row.get("Ours", 0) > row.get("At most", math.inf):
            cells["Ours"] = f"**{cells['Ours']}**"
        lines.append(f"| {' | '.join(cells.values())} |")
    return "\n".join(lines)


def cell(value):
    if isinstance(value, str):
        return value
    return "" if math.isnan(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def marked(device, title):
    """Matches the table under a marker, and has the marker as its first group."""
    return re.compile(rf"(<!-- {device}: {re.escape(title)} -->\n\n)((?:\|.*\n)*)")


def publish(device, tables):
    text = PAGE.read_text("utf-8")
    for title, rows in tables.items():
        text = marked(device, title).sub(
            lambda match, rows=rows: f"{match[1]}{table(rows)}\n", text
        )
    PAGE.write_text(text, "utf-8")
    draw(text, PAGE.with_name("speed.png"))


def ratios(text, device):
    head, _, *lines = (
        [each.strip(" *") for each in line.strip("|").split("|")]
        for line in marked(device, PLOTTED).search(text)[2].splitlines()
    )
    return {line[0]: float(line[head.index("Ratio")]) for line in lines}


def draw(text, path):
    figure = Figure(figsize=(7.5, 3), layout="constrained")
    ax, cases = figure.subplots(), list(ratios(text, "cpu"))
    for shift, device in ((-0.2, "cpu"), (0.2, "cuda")):
        label = re.search(rf"^\| `{device}` \| ([^,|]+)", text, re.MULTILINE)[1]
        values = [ratios(text, device)[case] for case in cases]
        bars = ax.barh([k + shift for k in range(len(cases))], values, 0.4, label=label)
        ax.bar_label(bars, [f"{value:.2g}\N{MULTIPLICATION SIGN}" for value in values], padding=3)
    ax.set_yticks(range(len(cases)), [case.partition(": ")[2] + " rows" for case in cases])
    ax.set_xlabel("LM iterations in the time of one by the faster of JAX and PyTorch", loc="right")
    ax.invert_yaxis()
    ax.margins(x=0.08)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    figure.savefig(path, dpi=100)
