#!/usr/bin/env python3
"""Opens the viewer's pages in a headless Chromium, and says what each shows before any click."""

import argparse
import html
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

MOST_BOXES = 60
WINDOW = "1400,1000"

# It runs after the page's own script. A port counts as shown if a box on the screen stands for it.
PROBE = """<script>
  const readyMs = performance.now();
  const screen = canvas.getBoundingClientRect();
  const boxes = [...document.querySelectorAll(".box")];
  const isOnScreen = ({ left, top, right, bottom }) =>
      left >= screen.left && top >= screen.top && right <= screen.right && bottom <= screen.bottom;
  const seen = new Set(boxes.filter((box) => isPort(box.item))
      .filter((box) => isOnScreen(box.getBoundingClientRect()))
      .flatMap((box) => box.item.ops));
  const ports = (kind) =>
      root.ops.filter((op) => op.port === kind && seen.has(op)).map((op) => op.name);
  document.title = JSON.stringify({
    ready_ms: Math.round(readyMs),
    zoom: Number(camera.zoom.toFixed(2)),
    boxes: boxes.map(({ item }) => (item.copies ? item.all.length + " x " : "") + item.label),
    inputs: ports("input"),
    outputs: ports("output"),
    hidden_ports: root.ops.filter((op) => op.port && !seen.has(op)).length,
  });
</script></body>"""


def look_at(page: Path, screenshot: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        probed = Path(scratch) / "page.html"
        probed.write_text(page.read_text().replace("</body>", PROBE))
        browser = ["chromium", "--headless", "--no-sandbox", "--disable-gpu"]
        browser += ["--disable-background-networking", f"--user-data-dir={scratch}/profile"]
        browser += [f"--window-size={WINDOW}"]

        def run(*arguments: str) -> str:
            command = [*browser, *arguments]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout

        title = re.search(r"<title>(\{.*?)</title>", run("--dump-dom", probed.as_uri()))
        if screenshot:
            run(f"--screenshot={page.with_suffix('.png')}", page.as_uri())
    if title is None:
        sys.exit(f"the script of {page} has failed")
    return dict(json.loads(html.unescape(title[1])))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path, help="from `tracefuse dump --format html`")
    parser.add_argument("--screenshots", action="store_true", help="write PAGE.png beside each")
    options = parser.parse_args()
    failed = False
    for page in options.pages:
        seen = look_at(page.resolve(), options.screenshots)
        print(json.dumps({"page": str(page), **seen}), flush=True)
        failed |= len(seen["boxes"]) > MOST_BOXES or seen["hidden_ports"] > 0
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
