import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.main import get_command

from lmtool.cli.main import app

COMMAND = [sys.executable, "-m", "lmtool.cli"]


@pytest.mark.trains
def test_text_goes_through_every_stage(workshop, lmtool):
    report = lmtool(
        "prepare", workshop.corpus(), "--out", "text", "--punctuation", "drop", "--json"
    )
    sizes = "--set", "hidden=19", "--set", "embedding=11"
    trained = lmtool("train", "text", "--epochs", 2, *sizes)
    assert "Test perplexity" in trained.stdout
    for expected in "Plan:", "tokens/s", "left", "Next: lmtool export model.onnx":
        assert expected in trained.stderr
    exported = lmtool("export", "model.onnx")
    assert "runs" in exported.stderr
    assert "MB, int8" in exported.stdout

    assert "control characters  drop" in lmtool("info", "model.onnx").stdout
    facts = json.loads(lmtool("info", "model.onnx", "--json").stdout)
    expected = {"format_version": 2, "embedding": 11, "hidden": 19, "layers": 1}
    assert facts.items() >= (expected | {"precision": "int8", "punctuation": "drop"}).items()
    assert facts["parameters"] > facts["vocabulary_size"] * 11
    figures = json.loads(lmtool("eval", "model.onnx", "text/test.txt", "--json").stdout)
    assert figures["tokens"] == json.loads(report.stdout)["test"]["tokens"]
    assert f"{figures['perplexity']:.0f}" == f"{float(trained.stdout.split()[2][:-1]):.0f}"
    written = lmtool("generate", "model.onnx", "The", "--count", 3).stdout.splitlines()
    assert [line[:3] for line in written] == ["The"] * 3


def test_score_gives_a_line_for_each_line_from_a_file_or_a_pipe(lm, lmtool, tmp_path):
    lines = ["The cat sat.", "", "我们 \x1b[31mred\u2028"]
    text = "\ufeff" + "\r\n".join(lines)
    (tmp_path / "in.txt").write_bytes(text.encode())
    piped = lmtool("score", lm.path, stdin=text).stdout
    assert piped == lmtool("score", lm.path, "in.txt").stdout
    assert "\x1b" not in piped
    scores = [float(line.split("\t")[0]) for line in piped.splitlines()]
    assert scores == pytest.approx(lm.score_batch(lines), abs=1e-3)
    found = lmtool("score", lm.path, "--per-token", "--json", stdin=text).stdout.splitlines()
    first, _, last = map(json.loads, found)
    assert last["text"] == lines[2]
    assert [part["token"] for part in first["tokens"]] == ["the", "cat", "sat", ".", "</s>"]


@pytest.mark.parametrize(("name", "answer"), [("score", b"\tsee you"), ("predict", b"tomorrow")])
def test_each_line_is_answered_as_it_arrives_and_a_closed_pipe_is_quiet(lm, name, answer):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, name, lm.path], **pipes) as process:
        for _ in range(2):
            process.stdin.write(b"see you\n")
            process.stdin.flush()
            assert answer in process.stdout.readline()
        process.stdout.close()
        process.stdin.write(b"see you\n")
        process.stdin.close()
        assert process.stderr.read() == b""


def test_bench_reports_each_figure(lm, lmtool):
    found = json.loads(lmtool("bench", lm.path, "--device", "cpu", "--json").stdout)
    assert (found.pop("device"), found.pop("expected_from")) == ("cpu", "export")
    assert max(found.pop("errors").values()) < 1e-3
    assert all(figure > 0 for figure in found.values())
    assert found["step_p99_us"] >= found["step_median_us"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["score", "none.onnx"], "no model file none.onnx"),
        (["info", "gb.txt"], "not an lmtool model"),
        (["score", None, "gb.txt"], "--encoding"),
        (["eval", None, "none.txt"], "none.txt"),
        (["generate", None, "--top-p", 2], "top_p"),
        (["score", None, "--device", "cuda:99"], "(?i)cuda"),
        pytest.param(
            ["prepare", "gb.txt", "--out", "out"],
            "gb.txt .* line 1.* --encoding",
            marks=pytest.mark.trains,
        ),
        pytest.param(
            ["prepare", "--out", "out", "--set", "hidden"], "KEY=VALUE", marks=pytest.mark.trains
        ),
        (["train", "--epoch", 3], "--epochs"),
        (["info", None, "\x1b[31mred"], r"\\(x|u00)1b\[31mred"),
        (["generate", None, "--max-tokens", 10**20], "--max-tokens"),
        pytest.param(
            ["export", "m.onnx", "--assets", "gb.txt"], "is a file", marks=pytest.mark.trains
        ),
    ],
)
def test_a_mistake_gets_a_short_message(lm, lmtool, tmp_path, arguments, message):
    (tmp_path / "gb.txt").write_bytes("我们去银行。".encode("gb18030"))
    done = lmtool(*[lm.path if word is None else word for word in arguments], ok=False)
    assert done.stdout == ""
    assert re.search(message, done.stderr)
    assert len(done.stderr.splitlines()) <= 4


@pytest.mark.parametrize(
    ("missing", "arguments", "extra"),
    [
        ("torch", ["train"], "train"),
        ("onnx", ["export", "m.onnx"], "train"),
        ("onnxruntime", ["score", None], "cpu"),
    ],
)
def test_a_missing_extra_prints_its_install_line(lm, tmp_path, missing, arguments, extra):
    code = f"import sys; sys.modules['{missing}'] = None; import lmtool.cli.__main__"
    command = [sys.executable, "-c", code, *(lm.path if a is None else a for a in arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, input="")
    assert done.returncode == 1
    assert f'pip install ".[{extra}' in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_help_is_light_and_every_command_shows_an_example():
    command = [sys.executable, "-X", "importtime", "-m", "lmtool.cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "onnxruntime", "numpy"}
    for name, found in get_command(app).commands.items():
        assert name in done.stdout
        assert re.search(f"Example:.* lmtool {name} ", found.help, re.DOTALL)


@pytest.mark.parametrize(
    ("missing", "arguments", "extra"),
    [
        ("kaldialign", ["rescore", "MODEL", "in.txt", "--tune", "in.txt"], "commands"),
        ("onnx", ["adapt", "MODEL", "in.txt", "--out", "new.onnx"], "adapt"),
        ("onnx", ["export", "new.onnx"], "train,cpu"),
    ],
)
def test_a_missing_package_is_named_with_its_extra(lm, tmp_path, missing, arguments, extra):
    (tmp_path / "in.txt").write_text('{"ref": "a", "hyps": [{"text": "a", "score": 0}]}\n')
    code = f"import sys; sys.modules[{missing!r}] = None; import lmtool.cli.__main__"
    words = [str(lm.path) if word == "MODEL" else word for word in arguments]
    command = [sys.executable, "-c", code, *words]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.endswith(f'pip install ".[{extra}]"\n'), done.stderr


def test_the_version_is_printed(lmtool):
    assert lmtool("--version").stdout == f"lmtool {version('lmtool')}\n"


@pytest.mark.trains
def test_three_sentences_train_and_the_next_command_can_be_pasted(lmtool, tmp_path):
    name, text = "[bold]a $x$ :smile:", "One \x1b[2J came. Two [red]left. Three $\\stayed$."
    (tmp_path / "a.txt").write_text(text)
    name = name if os.name == "posix" else name.replace(":", "")
    done = lmtool("train", "a.txt", "--run", name, "--epochs", 1)
    assert "\x1b" not in done.stderr
    assert "[red]left" in done.stderr
    _, _, *command = shlex.split(done.stderr.splitlines()[-1])
    assert command[-1] == name
    assert "Wrote model.onnx" in lmtool(*command).stdout


@pytest.mark.trains
def test_the_progress_bar_prints_messages_as_text(monkeypatch, capsys):
    from lmtool.cli.progress import progress_display

    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress_display() as display:
        display.note("[red]a[/blue] :smile: \x1b]0;title\x07")
    printed = capsys.readouterr().err
    assert "reading the text" in printed
    assert r"[red]a[/blue] :smile: \u001b]0;title\u0007" in printed


@pytest.mark.trains
def test_divergence_is_a_failure(workshop, lmtool):
    rate = "--set", "optimizer=adam", "--set", "learning_rate=1e6"
    done = lmtool("train", workshop.corpus(), "--preset", "tiny", *rate, ok=False)
    assert re.search(r"diverged at step [1-3]\b", done.stderr)


@pytest.mark.trains
@pytest.mark.skipif(os.name != "posix", reason="links need a privilege on Windows")
def test_a_broken_link_in_place_of_the_runs_is_named(lmtool, tmp_path):
    (tmp_path / "runs").symlink_to(tmp_path / "unmounted")
    assert "runs must be a folder" in lmtool("train", ok=False, cap=(2000, 30)).stderr
