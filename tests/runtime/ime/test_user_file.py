import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lmtool.runtime.errors import InputError
from lmtool.runtime.ime import Completer, PinyinInput, UserMemory
from lmtool.runtime.ime.user_file import Entry

# Written by the first release. Every later one must read it, so never regenerate it.
VERSION_1 = Path(__file__).with_name("user-v1.json").read_text("utf-8")


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "user.json"
    path.write_text(VERSION_1, "utf-8")
    return path


def copies(path):
    return [other for other in path.parent.iterdir() if other.suffix != ".lock"]


def test_a_version_1_file_gives_its_results(path, chinese, lm, offered):
    ime = PinyinInput(chinese, user_file=path)
    assert offered(ime, "likun", 2) == ["李堃", "李琨"]
    assert ime.convert("zenghang") == ["曾行"]
    assert Completer(lm, path).complete("Anna met ", 1)[0].text == "Zygmunt"


def test_a_file_as_windows_saves_it_reads_the_same(path):
    entries = UserMemory(path).entries()
    path.write_text(VERSION_1.replace("], ", "],\n  "), "utf-8-sig", newline="\r\n")
    assert UserMemory(path).entries() == entries


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (VERSION_1.replace('"version": 1', '"version": 3').encode(), "version 3, newer than the 2"),
        (VERSION_1[:80].encode(), "damaged or not JSON"),
        (VERSION_1.replace("zeng hang", "zeng").encode(), "damaged entry, number 3"),
        (VERSION_1.replace(", 4,", ', "4",').encode(), "damaged entry, number 1"),
        (VERSION_1.encode("utf-16"), "Save it as UTF-8"),
        (b'{"name": "something else"}', "not an lmtool user file"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_and_left_alone(path, data, message):
    memory = UserMemory(path)
    path.write_bytes(data)
    with pytest.raises(InputError, match=message):
        UserMemory(path)
    with pytest.warns(UserWarning, match=message):
        memory.learn([Entry("new")])
    with pytest.raises(InputError, match=message):
        memory.add([Entry("new")])
    assert path.read_bytes() == data


@pytest.mark.skipif(os.name != "posix", reason="Windows has no permission bits")
def test_only_its_owner_can_read_it(tmp_path):
    path = tmp_path / "new" / "user.json"
    UserMemory(path).add([Entry("word")])
    assert path.stat().st_mode & 0o777 == 0o600


def test_two_programs_keep_each_others_words(path):
    one, other = UserMemory(path), UserMemory(path)
    one.learn([Entry("first")])
    other.learn([Entry("second")])
    assert [entry.text for entry in UserMemory(path).entries()[-2:]] == ["first", "second"]


def test_a_full_disk_stops_neither_typing_nor_a_later_save(path, chinese, monkeypatch, pick):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    ime = PinyinInput(chinese, user_file=path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.warns(UserWarning, match="not saved.*No space"):
            pick(ime, "kun", "鲲")
        with pytest.raises(OSError, match="No space"):
            ime.forget("曾行")
    assert copies(path) == [path]
    assert path.read_text("utf-8") == VERSION_1
    ime.forget("曾行")
    texts = [entry.text for entry in UserMemory(path).entries()]
    assert "鲲" in texts and "曾行" not in texts


def test_a_crash_in_mid_save_leaves_the_old_file_and_no_lasting_copy(path):
    code = (
        "import os, sys; from lmtool.runtime.ime import UserMemory;"
        "os.fsync = lambda descriptor: os._exit(9);"
        "UserMemory(sys.argv[1]).forget('Zygmunt')"
    )
    assert subprocess.run([sys.executable, "-c", code, path], check=False).returncode == 9
    assert path.read_text("utf-8") == VERSION_1
    assert len(copies(path)) == 2
    UserMemory(path).clear()
    assert copies(path) == [path]


def test_the_highest_count_stays_readable(path):
    path.write_text(VERSION_1.replace(", 4,", f", {2**53 - 1},"), "utf-8")
    UserMemory(path).learn([Entry("李琨", "li kun")])
    assert UserMemory(path).entries()[-1].uses == 2**53 - 1


def test_two_processes_that_add_at_once_lose_nothing(tmp_path):
    code = (
        "import sys; from lmtool.runtime.ime.memory import Entry, UserMemory;"
        "memory = UserMemory(sys.argv[1]); print(flush=True); input();"
        "[memory.add([Entry(f'{sys.argv[2]}{n}')]) for n in range(100)]"
    )
    path, pipes = tmp_path / "user.json", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", code, path, n], **pipes) for n in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    assert len(UserMemory(path)) == 200


def test_version_2_is_written_only_for_words_that_need_it(path):
    memory = UserMemory(path)
    memory.add([Entry("word")])
    assert json.loads(path.read_bytes())["version"] == 1
    memory.add([Entry("😀", "wei xiao")])
    memory.add_imported([Entry("乙腈", "yi jing", uses=0, added=True)])
    assert json.loads(path.read_bytes())["version"] == 2
    assert UserMemory(path).entries() == memory.entries()


def test_unlearning_restores_the_uses_and_the_order(path):
    memory = UserMemory(path)
    before = memory.entries()
    memory.unlearn(memory.learn([Entry("李琨", "li kun"), Entry("new")]))
    assert memory.entries() == UserMemory(path).entries() == before


def test_words_are_found_whatever_their_case_and_accents(path):
    memory = UserMemory(path)
    assert [entry.text for entry in memory.words("z")] == ["Zygmunt"]
    memory.add([Entry("Zoë")])
    memory.add_imported([Entry("Zebu", uses=0, added=True)])
    assert [entry.text for entry in memory.words("Z")] == ["Zoë", "Zygmunt", "Zebu"]
    assert memory.knows("ZOE") and memory.knows("zebu") and not memory.knows("zo")
    assert memory.forget("zebu") and memory.forget("Zoë")
    assert [entry.text for entry in memory.words("z")] == ["Zygmunt"]


@pytest.mark.parametrize("shared", ["memory", "file"])
def test_a_forgotten_word_is_gone_from_every_open_input(path, chinese, shared):
    one = PinyinInput(chinese, user_file=path)
    other = PinyinInput(chinese, user_file=one.memory if shared == "memory" else path)
    other.type("likun")
    assert other.candidates(1)[0].text == "李堃"
    one.forget("李堃")
    assert "李堃" not in [candidate.text for candidate in other.candidates(100)]


def test_imported_words_are_parsed_again_only_when_they_change(path, monkeypatch):
    ours, theirs = UserMemory(path), UserMemory(path)
    theirs.add_imported([Entry("绿堃", "lv kun", "", 0, True)])
    ours.refresh()
    theirs.learn([Entry("Siobhan")])
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda text: parsed.append(text) or loads(text))
    ours.refresh()
    assert ours.entries() == theirs.entries()
    assert ["绿堃" in text for text in parsed] == [False]
    theirs.forget("绿堃")
    ours.refresh()
    assert ours.imported == ()
