"""`lmtool ibus`, with a real ibus-daemon on a bus of the test's own."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from lmtool.runtime.ime import Completer, Sessions, UserMemory

pytest.importorskip("jeepney")

CLIENT = ["/usr/bin/python3", str(Path(__file__).with_name("ibus_client.py"))]
DAEMON = "ibus-daemon --single --panel=disable --emoji-extension=disable --config=disable"
CONTROL, ALT, PASSWORD = 4, 8, 8


class Desktop:
    """A private home, a daemon and a text field. Calling it acts on the field."""

    def __init__(self, home, address, stack):
        self.home, self._address, self._stack = home, address, stack

    def start(self, command, **options):
        process = self._stack.enter_context(subprocess.Popen(command, text=True, **options))
        self._stack.callback(process.terminate)
        return process

    def log_in(self):
        """Start the daemon with the variables of environment.d, as a desktop does."""
        settings = 'for f in ~/.config/environment.d/*; do [ -e "$f" ] && . "$f"; done'
        daemon = f'{DAEMON} --timeout=90000 --address="$IBUS_ADDRESS"'
        self.start(["sh", "-c", f"set -a; {settings}; exec {daemon}"])
        deadline = time.monotonic() + 120
        while not self._address.exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._client = self.start(CLIENT, **pipes, env={**os.environ, "PYTHONPATH": ""})

    def __call__(self, *action):
        print(json.dumps(action), file=self._client.stdin, flush=True)
        return json.loads(self._client.stdout.readline())


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("XDG_", "IBUS_", "DBUS_")) or name.endswith("DISPLAY"):
            monkeypatch.delenv(name)
    home = tmp_path / "my home & co"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    # No program of the test may find the user's own bus.
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", "disabled:")
    return home


@pytest.fixture
def desktop(home, monkeypatch):
    typelibs = Path("/usr/lib").glob("*/girepository-1.0/IBus-1.0.typelib")
    if not (shutil.which("ibus-daemon") and any(typelibs)):
        pytest.skip("needs ibus, gir1.2-ibus-1.0 and python3-gi")
    with ExitStack() as stack:
        address = Path(stack.enter_context(TemporaryDirectory())) / "bus"  # It must be short.
        monkeypatch.setenv("IBUS_ADDRESS", f"unix:path={address}")
        yield Desktop(home, address, stack)


def test_an_installed_pinyin_engine_types_and_can_be_removed(workshop, desktop, lmtool):
    model = shutil.copy(workshop.file("chinese"), desktop.home / "it's <zh>.onnx")
    subprocess.run(["ibus", "write-cache"], check=True)  # as any earlier login has left it
    assert "CRITICAL" not in lmtool("ibus", model, "--install", "--fuzzy", "z/zh").stderr
    desktop.log_in()
    desktop("engine", "lmtool-pinyin")
    shown = desktop("type", "nihao,zongguo")
    assert (shown["text"], shown["preedit"], shown["hint"]) == ("你好，", "zongguo", "zong guo")
    assert shown["candidates"][0] == "中国"
    assert desktop("press", "Page_Down")["candidates"][0] != "中国"
    assert desktop("type", "-1")["text"] == "你好，中国"
    desktop("press", "Shift_L")
    assert desktop("type", "ok,")["text"] == "你好，中国ok,"
    desktop("press", "Shift_L")

    for number, leave in enumerate([("refocus", 0), ("reset",), ("press", "c", CONTROL)], 1):
        desktop("type", "wo")
        shown = desktop(*leave)
        assert (shown["text"], shown["preedit"]) == ("你好，中国ok," + "wo" * number, "")

    lmtool("ibus", "--uninstall")
    assert not [*desktop.home.rglob("*lmtool*")]


def test_english_is_corrected_and_passwords_pass_unseen(workshop, desktop):
    desktop.log_in()
    user_file = desktop.home / "user.json"
    command = [
        sys.executable,
        "-m",
        "lmtool.cli",
        "ibus",
        workshop.file(),
        "--user-file",
        user_file,
    ]
    engine = desktop.start(command, stderr=subprocess.PIPE)
    assert "Running" in engine.stderr.readline()
    desktop("engine", "lmtool-english")
    assert desktop("type", "A dog saw teh")["hint"] == "the"
    assert desktop("type", " ")["text"] == "A dog saw the "
    shown = desktop("press", "BackSpace")
    assert (shown["text"], shown["preedit"]) == ("A dog saw ", "teh")
    desktop("type", " riv")
    assert desktop("press", "1", ALT)["text"] == "A dog saw teh river "

    desktop("refocus", PASSWORD)
    shown = desktop("type", "swordfish thw ")
    assert shown["text"].endswith("river swordfish thw ")
    assert not shown["preedit"] and not shown["candidates"]
    learned = {entry.text for entry in UserMemory(user_file).entries()}
    assert "teh" in learned and "swordfish" not in learned

    desktop("refocus", 0)
    desktop("type", "Quux")
    engine.kill()
    assert engine.stderr.read() == ""
    deadline = time.monotonic() + 30
    while desktop("type", "")["preedit"]:
        assert time.monotonic() < deadline
    assert desktop("type", " a")["text"].endswith("thw Quux a")


def test_a_failure_commits_what_waits_and_logs_none_of_it(lm, monkeypatch):
    from lmtool.runtime.ime.hosts.ibus import Engine

    def fail(self, text, *_):
        raise ValueError(text)

    log = []
    engine = Engine(Sessions(lm), log.append)
    assert all(engine.call("ProcessKeyEvent", (ord(key), 0, 0)) for key in "secre")
    with monkeypatch.context() as broken:
        broken.setattr(Completer, "complete", fail)
        assert not engine.call("ProcessKeyEvent", (ord("t"), 0, 0))
    commits = [arguments[0][1][2] for name, _, arguments in engine.signals if name == "CommitText"]
    assert commits == ["secre"]
    assert len(log) == 1 and "ValueError" in log[0] and "secre" not in log[0]
    assert engine.call("ProcessKeyEvent", (ord("s"), 0, 0))


def test_mistakes_are_explained(workshop, home, lmtool, monkeypatch):
    monkeypatch.setenv("IBUS_ADDRESS", f"unix:path={home}/none")
    assert "IBus is not running" in lmtool("ibus", workshop.file(), ok=False).stderr
    lmtool("ibus", "missing.onnx", "--install", ok=False)
    assert not [*home.rglob("*lmtool*")]
