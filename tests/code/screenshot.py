"""Writes the README's screenshot: the built file in tmux, with a scripted model.

python3 build.py screenshot [PATH [COLUMNS]]
"""

import html
import re
import sys
import tempfile
from pathlib import Path

from wcwidth import wcswidth

from tests.code.person import Person
from tests.support.model import ScriptedModel, calls, says
from tests.support.program import Program

CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 18, 14
COLOURS = {31: "#ff7b84", 32: "#6fd49b", 33: "#e6c07b", 36: "#6cc5dd"}
ATTRIBUTES = {
    1: 'font-weight="bold"',
    2: 'opacity=".6"',
    3: 'font-style="italic"',
    4: 'text-decoration="underline"',
}
TEST = """import unittest
from cart import total

class Cart(unittest.TestCase):
    def test_discount(self):
        self.assertEqual(total([40, 60], percent_off=10), 90)
"""
ANSWER = """**Fixed.** `total` multiplied by the percentage instead of subtracting that \
share of the sum, so any discount gave a wrong result.

| Discount | Before | After |
|---|--:|--:|
| none | 0 | 100 |
| 10% | 1000 | 90 |
"""


def capture(folder, columns):
    """The screen, with tmux's style codes."""
    usage = {"input_tokens": 9000, "output_tokens": 150}
    test = calls("bash", command="./test")
    fix = {"old_string": "* percent_off", "new_string": "* (100 - percent_off) / 100"}
    with Program(folder) as program, ScriptedModel() as model:
        program.env |= model.env
        program.write(
            "cart.py", "def total(prices, percent_off):\n    return sum(prices) * percent_off\n"
        )
        program.write("test_cart.py", TEST)
        script = (
            "#!/bin/bash\nset -o pipefail\npython3 -Bm unittest 2>&1 | grep -E '^(Ass|FAIL|OK)'\n"
        )
        program.write("test", script).chmod(0o755)
        model.script(test, calls("edit_file", file_path="cart.py", **fix), test)
        model.script(says(ANSWER, usage=usage))
        with Person(program, "-y", size=(columns, 20)) as person:
            person.ready()
            person.says("Why does the discount test fail? Fix @cart.py")
            person.type("Now add a test for 100% off")
            person.sees("100% off")
            return person.text("-e")


def as_svg(screen, columns):
    rows = screen.split("\n")
    width, height = columns * CELL_WIDTH + 2 * MARGIN, len(rows) * CELL_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14" '
        'fill="#e2e5ec" xml:space="preserve">',
        '<rect width="100%" height="100%" rx="6" fill="#14171d"/>',
    ]
    styles = {}
    for number, row in enumerate(rows):
        column = 0
        for codes, text in re.findall(r"\x1b\[([\d;]*)m|([^\x1b]+)", row):
            for code in [] if text else [int(code or 0) for code in codes.split(";")]:
                if code in ATTRIBUTES:
                    styles[code] = ATTRIBUTES[code]
                elif code in (*COLOURS, 39):
                    styles["fill"] = f'fill="{COLOURS[code]}"' if code in COLOURS else ""
                elif not code:
                    styles = {}
            for run in re.finditer(r"\S+(?: \S+)*", text):
                x = MARGIN + (column + wcswidth(text[: run.start()])) * CELL_WIDTH
                place = f'x="{x:.1f}" y="{MARGIN + number * CELL_HEIGHT + 13}"'
                attributes = " ".join([place, *filter(None, styles.values())])
                parts.append(f"<text {attributes}>{html.escape(run[0])}</text>")
            column += wcswidth(text)
    return "\n".join([*parts, "</svg>\n"])


def main(path="docs/terminal.svg", columns=80):
    with tempfile.TemporaryDirectory() as folder:
        Path(path).write_text(as_svg(capture(Path(folder), int(columns)), int(columns)))


if __name__ == "__main__":
    main(*sys.argv[1:])
