"""Draw docs/speed.svg from the first table of docs/performance.md."""

from __future__ import annotations

import math
import re
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).resolve().parent.parent / "docs"
LEFT, DOUBLING, ROW = 330, 60, 26


def main() -> None:
    table = re.search(r"(?m)(^\|.*\n)+", (DOCS / "performance.md").read_text())[0]
    rows = [[cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    height = ROW * (len(rows) + 2)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for power in range(8):
        x = LEFT + power * DOUBLING
        parts.append(f'<path d="M{x} {ROW}V{height - 8}" stroke="#ddd"/>')
        parts.append(f'<text x="{x}" y="18" text-anchor="middle" fill="#666">{2**power}x</text>')
    for number, (job, _, peer, _, ratio) in enumerate(rows, start=1):
        y, width = ROW * number + 8, round(DOUBLING * math.log2(float(ratio.rstrip("x"))))
        label = escape(f"{job}, against {peer}".replace("`", ""))
        parts.append(f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{label}</text>')
        parts.append(f'<path d="M{LEFT} {y}h{width}v18H{LEFT}z" fill="#2a6fb0"/>')
        parts.append(f'<text x="{LEFT + max(width, 0) + 6}" y="{y + 13}">{ratio}</text>')
    start = f'<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{height}" '
    start += 'font-family="sans-serif" font-size="12">'
    (DOCS / "speed.svg").write_text("\n".join([start, *parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
