"""Running Python and the `lmtool` command in new processes, to time and weigh them."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

COMMAND = "from lmtool.cli.main import main; main()"
# The peak memory of a process, from Linux. getrusage would count the parent's too.
PEAK = (
    "import atexit, re, sys; atexit.register(lambda: print("
    "re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1], file=sys.stderr))\n"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # at the peak


def keep_bytecode(folder: Path) -> None:
    """Let new processes find compiled modules, as they do after pip has installed a package."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder)


def command_line(code: str, *arguments: object) -> list[str]:
    return [sys.executable, "-c", code, *map(str, arguments)]


def run(code: str, *arguments: object) -> Cost:
    """Run `code` in a new process."""
    command = command_line(PEAK + code, *arguments)
    began = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return Cost(time.perf_counter() - began, int(done.stderr.split()[-1]) * 1024 / 1e6)
