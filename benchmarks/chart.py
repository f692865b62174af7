"""Draw docs/performance.svg from the float tables in docs/performance.md."""

import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
SERIES = {"Float, one thread": "#1f6fb2", "Float, two threads": "#e08a1e"}
LEFT, TOP, ROW, BAR, UNIT, WIDTH = 150, 58, 32, 12, 220, 720


def ratios(heading: str) -> dict[str, float]:
    table = PAGE.read_text().partition(f"### {heading}\n\n")[2].partition("\n\n")[0]
    return {name: float(ratio) for name, ratio in re.findall(r"^\| (\w+) \|.*\| ([\d.]+) \|$", table, re.MULTILINE)}


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def chart() -> str:
    tables = [ratios(heading) for heading in SERIES]
    bottom = TOP + ROW * len(tables[0])
    parts = [text(LEFT, 22, "Speed against the fastest peer on each model", 'font-size="15" font-weight="bold"')]
    parts += [text(LEFT - 8, TOP + ROW * row + 16, name, 'text-anchor="end"') for row, name in enumerate(tables[0])]
    for index, ((heading, colour), table) in enumerate(zip(SERIES.items(), tables, strict=True)):
        parts.append(text(LEFT + 150 * index, 42, f"■ {heading}", f'fill="{colour}"'))
        for row, ratio in enumerate(table.values()):
            y = TOP + ROW * row + BAR * index
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{UNIT * ratio:.0f}" height="{BAR - 1}" fill="{colour}"/>')
            parts.append(text(LEFT + UNIT * ratio + 5, y + 10, f"{ratio:.2f}", 'font-size="11"'))
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 6}V{bottom}" stroke="#222" stroke-dasharray="4 3"/>')
    parts.append(text(LEFT + UNIT, bottom + 14, "fastest peer", 'text-anchor="middle"'))
    size = f'width="{WIDTH}" height="{bottom + 26}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#222">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    PAGE.with_suffix(".svg").write_text(chart())
