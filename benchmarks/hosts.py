"""Building the C++ example and driving the web one, for their benchmark and their tests."""

import json
import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).parent.parent / "examples"
WEB = EXAMPLES / "web"
ONNXRUNTIME = Path(os.environ.get("ONNXRUNTIME_DIR", "")).absolute()
HEADER = next(ONNXRUNTIME.glob("include/**/onnxruntime_cxx_api.h"), None)
COMPILER, CHROMIUM = shutil.which("c++"), shutil.which("chromium")

# What each host lacks on this machine, if anything.
NO_CPP = "" if COMPILER and HEADER else "needs c++, and ONNXRUNTIME_DIR with include/ and lib/"
NO_BROWSER = (
    ""
    if CHROMIUM and shutil.which("node") and (WEB / "node_modules" / "playwright-core").is_dir()
    else "needs chromium, Node.js, and `npm install` in examples/web"
)


def compile_cpp(source: Path, program: Path, optimisation: str) -> Path:
    """Build `source` against ONNX Runtime."""
    assert COMPILER and HEADER
    libraries = ONNXRUNTIME / "lib"
    flags = [f"-I{HEADER.parent}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lonnxruntime"]
    command = [COMPILER, "-std=c++17", optimisation, str(source), *flags, "-o", str(program)]
    subprocess.run(command, check=True)
    return program


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def browse(folder: Path, page: str, *arguments: str) -> Any:
    """Serve `folder` with the web example's files, and return what drive.js sees on `page`."""
    for path in WEB.iterdir():
        if not (folder / path.name).exists():
            (folder / path.name).symlink_to(path)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{page}"
        command = ["node", str(WEB / "drive.js"), str(CHROMIUM), url, *arguments]
        try:
            return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        finally:
            server.shutdown()
