"""Make docs/terminal.png: the real program on a pseudo-terminal, with a scripted model.

Run it from the repository's root, with the test extra and DejaVu Sans Mono installed:

    python -m scripts.screenshot [--columns 40] [--light] [--output FILE]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageColor, ImageDraw, ImageFont

from tests.support.model_server import ModelServer, call, say
from tests.support.screen import Terminal

COLOURS = ("background", "default", "red", "green", "brown", "blue", "magenta", "cyan")
DARK = ("#16181d", "#dcdfe4", "#ef7b85", "#98c379", "#e5c07b", "#61afef", "#c792ea", "#56b6c2")
LIGHT = ("#ffffff", "#24292f", "#cf222e", "#116329", "#9a6700", "#0969da", "#8250df", "#1b7c83")
WIDTH, HEIGHT, MARGIN = 15, 32, 30

FILES = {
    ".gitignore": "__pycache__\n",
    "prices.py": 'def cents(text):\n    return int(float(text.lstrip("$")) * 100)\n',
    "orders.csv": "id,price\n" + "".join(f"{n},${n * 37 % 5000 / 100:.2f}\n" for n in range(1, 2001)),
}
LOOK = """\
import csv, prices
orders = list(csv.DictReader(open("orders.csv")))
exact = lambda order: int(order["price"][1:].replace(".", ""))
wrong = [o for o in orders if prices.cents(o["price"]) != exact(o)]
len(wrong), wrong[0]"""
MEND = """\
edit("prices.py", "int(float(", "round(float(")
import importlib; importlib.reload(prices)
sum(prices.cents(o["price"]) != exact(o) for o in wrong)"""
ANSWER = """\
Fixed. `int()` **truncates**, and a float such as `19.99 * 100` falls just short of 1999. `cents()` now \
rounds, and every order that was wrong is right."""


def after_a_second(reply):
    """A model that answers at once would have two cells' changes shown together."""
    return lambda _: time.sleep(1) or reply


def session(columns):
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as model:
        home = Path(scratch).resolve()
        subprocess.run(["git", "init", "-q", home / "shop"], check=True)
        for name, text in FILES.items():
            (home / "shop" / name).write_text(text)
        os.chdir(home / "shop")
        for name in [name for name in os.environ if name.startswith(("XDG_", "LAZARUS_"))]:
            del os.environ[name]
        model.script(
            say(call("python", code=LOOK), thinking="Find the orders that go wrong first.", input_tokens=900),
            after_a_second(say(call("python", code=MEND), input_tokens=1100, cached_tokens=900)),
            say(ANSWER, input_tokens=1300, cached_tokens=1100),
        )
        with Terminal(columns=columns, lines=100, HOME=str(home), **model.env()) as terminal:
            terminal.until(lambda: terminal.idle)
            terminal.enter("Some totals are a cent short. Find out why, and fix it.", "file changed")
            terminal.enter("/py len(wrong), len(orders)", "2000)")
            cells, cursor = terminal.cells, terminal.screen.cursor
            cells[cursor.y][cursor.x] = cells[cursor.y][cursor.x]._replace(reverse=True)
            return cells[1 : terminal.text.count("\n") + 1]


def picture(cells, theme):
    palette = {name: ImageColor.getrgb(value) for name, value in zip(COLOURS, theme, strict=True)}
    faces = ("", "-Bold", "-Oblique", "-BoldOblique")
    fonts = [ImageFont.truetype(f"DejaVuSansMono{face}.ttf", 25) for face in faces]
    size = (len(cells[0]) * WIDTH + 2 * MARGIN, len(cells) * HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, palette["background"])
    draw = ImageDraw.Draw(image)
    for row, line in enumerate(cells):
        for column, cell in enumerate(line):
            x, y = MARGIN + column * WIDTH, MARGIN + row * HEIGHT
            ink, paper = palette.get(cell.fg, palette["default"]), palette["background"]
            if cell.blink:  # Faint.
                ink = tuple((3 * a + 2 * b) // 5 for a, b in zip(ink, paper, strict=True))
            if cell.reverse:
                draw.rectangle((x, y, x + WIDTH, y + HEIGHT - 1), ink)
                ink = paper
            if cell.underscore:
                draw.line((x, y + HEIGHT - 3, x + WIDTH, y + HEIGHT - 3), ink)
            if cell.data in ("│", "┃"):  # Terminals draw these themselves, so that they join up.
                draw.line((x + 7, y, x + 7, y + HEIGHT), ink, 2 if cell.data == "│" else 4)
            else:
                draw.text((x, y), cell.data, ink, fonts[cell.bold + 2 * cell.italics])
    return image.quantize(128, Image.Quantize.FASTOCTREE)


def main():
    parser = argparse.ArgumentParser(description="Make a picture of the terminal.")
    parser.add_argument("--columns", type=int, default=88)
    parser.add_argument("--light", action="store_true")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent.parent / "docs/terminal.png")
    options = parser.parse_args()
    output = options.output.resolve()
    picture(session(options.columns), LIGHT if options.light else DARK).save(output, optimize=True)
    print(output, file=sys.stderr)


if __name__ == "__main__":
    main()
