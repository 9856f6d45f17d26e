"""The translator of examples/rime, in the real librime, which this file drives when it is run."""

import ctypes
import ctypes.util
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "rime"
HAS_LUA = any(Path("/usr/lib").glob("*/rime-plugins/librime-lua.so"))
pytestmark = pytest.mark.skipif(not HAS_LUA, reason="needs librime1 and librime-plugin-lua")


class Traits(ctypes.Structure):
    _fields_ = (
        ("data_size", ctypes.c_int),
        *((name, ctypes.c_char_p) for name in ("shared", "user", "name", "code", "version", "app")),
        ("modules", ctypes.c_void_p),
        ("min_log_level", ctypes.c_int),
        ("log_dir", ctypes.c_char_p),
    )


class Commit(ctypes.Structure):
    _fields_ = ("data_size", ctypes.c_int), ("text", ctypes.c_char_p)


def drive(folder, keys):
    """Deploy the schema in `folder`, type `keys`, and return what was committed."""
    rime, path = ctypes.CDLL(ctypes.util.find_library("rime"), ctypes.RTLD_GLOBAL), folder.encode()
    traits = Traits(
        ctypes.sizeof(Traits) - 4, path, path, b"", b"", b"", b"rime.test", None, 2, path
    )
    rime.RimeSetup(ctypes.byref(traits))
    rime.RimeInitialize(ctypes.byref(traits))
    rime.RimeStartMaintenance(True)
    rime.RimeJoinMaintenanceThread()
    rime.RimeCreateSession.restype = ctypes.c_size_t
    session = ctypes.c_size_t(rime.RimeCreateSession())
    rime.RimeSimulateKeySequence(session, keys.encode())
    commit = Commit(ctypes.sizeof(Commit) - 4)
    rime.RimeGetCommit(session, ctypes.byref(commit))
    rime.RimeFinalize()
    return commit.text or b""


def typed(folder, command, keys):
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    schema = folder / "lmtool.schema.yaml"
    text = schema.read_text("utf-8").replace("lmtool serve ~/chinese.onnx", f"env {command}")
    schema.write_text(text, "utf-8")
    (folder / "default.yaml").write_text('config_version: "1"\nschema_list: [{schema: lmtool}]\n')
    run = [sys.executable, __file__, str(folder), keys]
    return subprocess.run(run, stdout=subprocess.PIPE, check=True, timeout=120).stdout.decode()


def test_rime_types_with_the_servers_candidates(workshop, tmp_path):
    command = shlex.join(
        [sys.executable, "-m", "lmtool.cli", "serve", str(workshop.file("chinese"))]
    )
    assert typed(tmp_path, command, "nihao,womenquyinhangx{BackSpace} ") == "你好，我们去银行"


def test_without_a_server_rime_goes_on_and_commits_the_keys(tmp_path):
    assert typed(tmp_path, "false", "nihao{Return}women{Return}") == "nihaowomen"


if __name__ == "__main__":
    sys.stdout.buffer.write(drive(*sys.argv[1:]))
