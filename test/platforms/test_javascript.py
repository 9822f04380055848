"""The ES module of a WebAssembly library, in Node and in Chromium."""

import contextlib
import functools
import http.server
import json
import os
import pathlib
import queue
import shutil
import signal
import subprocess
import threading

import numpy as np
import pytest

import tracefuse.numpy as tnp
from tracefuse import Type, nn, raw

ROOT = pathlib.Path(__file__).parents[2]
WASM = "--target wasm32-wasip1 --name net"


@pytest.fixture
def node(tmp_path, shell):
    def run(script):
        (tmp_path / "main.mjs").write_text(f"""import assert from "node:assert/strict";
            import {{ load }} from "./net.mjs";
            const model = await load();
            {script}""")
        shell("node main.mjs")

    return run


def test_state_outlasts_calls_and_failures(compile_model, node):
    def add(index, total):
        return {"next": total + raw.GatherV2(np.float32([1, 10, 100]), index, 0)}

    compile_model(add, [Type((), np.int32), ()], f"{WASM} --state total=next --output next")
    node("""const add = (i) => model.run({ index: Int32Array.of(i) }).next.data[0];
        assert.deepEqual([add(0), add(2)], [1, 101]);
        const saved = model.getState();
        assert.throws(() => add(3), /index/);
        assert.equal(add(1), 111);
        model.reset();
        assert.equal(add(1), 10);
        model.setState(saved);
        assert.equal(add(0), 102);""")


def test_any_batch_runs_on_external_weights_and_wrong_inputs_are_named(compile_model, node):
    matrix = np.arange(6, dtype=np.float32).reshape(3, 2)
    flags = f"{WASM} --dynamic-batch --external-weights"
    compile_model(lambda x: {"y": x @ matrix}, [(None, 3)], flags)
    node("""const { y } = model.run({ x: Float32Array.of(1, 0, 0, 0, 1, 0, 1, 1, 1) });
        assert.deepEqual(y, { data: Float32Array.of(0, 1, 2, 3, 6, 9), shape: [3, 2] });
        assert.equal(model.run({ x: new Float32Array(3e6).fill(1) }).y.data.at(-1), 9);
        assert.throws(() => model.run({ x: [1, 2, 3] }), /'x' must be a Float32Array/);
        assert.throws(() => model.run({ x: new Float32Array(4) }), /'x' takes the shape/);
        assert.throws(() => model.run({ z: new Float32Array(3) }), /no input 'z'/);
        await assert.rejects(load({ weights: new Uint8Array(99) }), /not one that tracefuse wrote/);
        """)


# Chooses a file of green stripes in the page, as a user would, and posts what the page then shows.
USER = """<script type="module">
  const [file, report] = ["file", "report"].map((id) => document.getElementById(id));
  const until = async (holds) => {
    while (!holds() && !report.textContent.startsWith("Failed"))
      await new Promise((wake) => setTimeout(wake, 20));
  };
  await until(() => !file.disabled);
  const chosen = new DataTransfer();
  chosen.items.add(new File([await (await fetch("image.bmp")).blob()], "image.bmp"));
  file.files = chosen.files;
  file.dispatchEvent(new Event("change"));
  await until(() => report.textContent.startsWith("Classified"));
  const shown = [report, ...document.querySelectorAll("li")].map((each) => each.textContent);
  fetch("shown", { method: "POST", body: JSON.stringify(shown) });
</script>"""


def bitmap(rgb):
    """A row's bytes must be a multiple of four."""
    height, width, _ = rgb.shape
    header = np.array([54 + rgb.size, 0, 54, 40, width, height, 24 << 16 | 1, *[0] * 6], "<u4")
    return b"BM" + header.tobytes() + rgb[::-1, :, ::-1].tobytes()


def shown_in_chromium(folder, page):
    posts = queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        extensions_map = {".mjs": "text/javascript", ".html": "text/html"}  # noqa: RUF012

        def do_POST(self):
            posts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "--headless --no-sandbox --disable-gpu --disable-background-networking "
        flags += "--disable-dev-shm-usage --no-proxy-server --user-data-dir=profile"
        address = f"http://127.0.0.1:{server.server_port}/{page}"
        command = ["chromium", *flags.split(), address]
        browser = subprocess.Popen(command, cwd=folder, start_new_session=True)
        try:
            return posts.get(timeout=240)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(browser.pid, signal.SIGKILL)
            browser.wait()
            server.shutdown()


@pytest.mark.parametrize("level", ["simd128", "relaxed-simd"])
def test_the_example_page_classifies_an_image(level, compile_model, tmp_path):
    def classify(image):
        """Scores how much each channel changes from one column to the next."""
        edges = np.float32([np.eye(3), -np.eye(3)])[None]
        steps = raw.Conv2D(image, edges, strides=[1, 1, 1, 1], padding="VALID")
        return nn.softmax(tnp.mean(tnp.abs(steps), axis=(1, 2)))

    compile_model(classify, [(1, 16, 16, 3)], f"{WASM} --cpu {level}")
    image = np.zeros((16, 16, 3), np.uint8)
    image[:, ::2] = 0, 255, 51
    image[::2, :, 0] = 255  # The red stripes lie across, and do not count.
    (tmp_path / "image.bmp").write_bytes(bitmap(image))
    (tmp_path / "labels.txt").write_text("red\n<b>green</b>\nblue\n")
    page = pathlib.Path(shutil.copy(ROOT / "docs/examples/classify.html", tmp_path))
    page.write_text(page.read_text().replace("</html>", USER))

    status, *classes = shown_in_chromium(tmp_path, page.name)
    assert status.startswith("Classified")
    scores = np.exp([2, 0.4, 0]) / np.exp([2, 0.4, 0]).sum()
    assert classes == [f"{x}: {p:.3f}" for x, p in zip(["<b>green</b>", "blue", "red"], scores)]
