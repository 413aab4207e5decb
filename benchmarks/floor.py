"""The floor: the loop that someone would write by hand. It uses nothing of ortmatrix.

    python floor.py CASES native               on the onnxruntime that this Python has
    python floor.py CASES wasm|webgpu SCRIPT BROWSER

CASES is a file with one case folder on each line. It prints how many passed.
"""

import base64
import contextlib
import functools
import http.server
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Tensors = list[NDArray[Any]]
Runner = Callable[[Path, Tensors], Tensors]


def read_tensors(folder: Path, prefix: str) -> Tensors:
    files = sorted(folder.glob(f"test_data_set_0/{prefix}_*.pb"), key=lambda path: (len(path.name), path))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in files]


@contextlib.contextmanager
def native() -> Iterator[Runner]:
    import onnxruntime

    def run(model: Path, inputs: Tensors) -> Tensors:
        session = onnxruntime.InferenceSession(model)
        names = [port.name for port in session.get_inputs()]
        return list(session.run(None, dict(zip(names, inputs, strict=True))))

    yield run


@contextlib.contextmanager
def browser(provider: str, script: Path, executable: str) -> Iterator[Runner]:
    from playwright.sync_api import sync_playwright

    class Files(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_: Any) -> None:
            pass

    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Files, directory=str(script.parent))
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
        page = playwright.chromium.launch(executable_path=executable, args=flags).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.add_script_tag(url=script.name)
        page.add_script_tag(path=Path(__file__).with_name("floor.js"))

        def run(model: Path, inputs: Tensors) -> Tensors:
            feeds = [[str(x.dtype), base64.b64encode(x.tobytes()).decode(), list(x.shape)] for x in inputs]
            job = [provider, base64.b64encode(model.read_bytes()).decode(), feeds]
            return [
                np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
                for dtype, data, shape in page.evaluate("(job) => runCase(...job)", job)
            ]

        yield run


def main(cases: str, provider: str, script: str = "", executable: str = "") -> None:
    passed = 0
    with native() if provider == "native" else browser(provider, Path(script), executable) as run:
        for folder in map(Path, Path(cases).read_text(encoding="utf-8").splitlines()):
            with contextlib.suppress(Exception):  # a case that fails is only not counted
                outputs = run(folder / "model.onnx", read_tensors(folder, "input"))
                pairs = zip(outputs, read_tensors(folder, "output"), strict=True)
                passed += all(np.allclose(got, wanted, 1e-3, 1e-7, equal_nan=True) for got, wanted in pairs)
    print(passed)


if __name__ == "__main__":
    main(*sys.argv[1:])
