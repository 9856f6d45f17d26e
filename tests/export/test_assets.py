import json

import pytest

from lmtool import LmtoolError
from lmtool.export import make_portable
from lmtool.export.assets import RECORD, TEXTS, Assets
from lmtool.runtime.files.model_file import ModelFile


@pytest.fixture
def write(workshop):
    return lambda kind, folder: Assets(ModelFile.open(workshop.file(kind)), folder).write()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", ["english", "chinese"])
def test_test_vectors_are_of_fixed_texts_only(write, tmp_path, kind):
    write(kind, tmp_path)
    vectors = json.loads((tmp_path / "test_vectors.json").read_bytes())
    assert [vector["text"] for vector in vectors] == TEXTS


def test_a_second_model_leaves_nothing_of_the_first_and_all_of_the_users(write, tmp_path):
    write("english", tmp_path / "fresh")
    write("chinese", tmp_path / "used")
    assert len(contents(tmp_path / "used")) > len(contents(tmp_path / "fresh"))
    (tmp_path / "used" / "notes.json").write_bytes(b"{}")
    write("english", tmp_path / "used")
    assert contents(tmp_path / "used") == contents(tmp_path / "fresh") | {"notes.json": b"{}"}


@pytest.mark.parametrize("was_exported_to", [False, True])
def test_a_users_file_in_the_way_stops_everything(write, tmp_path, was_exported_to):
    if was_exported_to:
        write("english", tmp_path)
    (tmp_path / "text.json").write_text('{"mine": true}')
    before = contents(tmp_path)
    with pytest.raises(LmtoolError, match=r"text\.json, which lmtool did not write"):
        write("chinese", tmp_path)
    assert contents(tmp_path) == before


def test_a_users_file_with_the_name_of_another_models_section_stays(write, tmp_path):
    (tmp_path / "lexicon.json").write_text("[]")
    for _ in range(2):
        write("english", tmp_path)
    assert (tmp_path / "lexicon.json").read_text() == "[]"


def test_a_folder_that_cannot_be_made_is_refused_before_the_model_is_written(workshop, tmp_path):
    (tmp_path / "notes").write_bytes(b"mine")
    with pytest.raises(LmtoolError, match="notes is a file"):
        make_portable(workshop.file(), tmp_path / "lm.onnx", assets=tmp_path / "notes" / "assets")
    assert contents(tmp_path) == {"notes": b"mine"}


def test_a_released_folder_is_known_without_its_record(write, tmp_path, request):
    write("english", tmp_path / "fresh")
    released = ModelFile.open(request.config.rootpath / "tests/formats/v1/int8.onnx")
    Assets(released, tmp_path / "old").write()
    (tmp_path / "old" / RECORD).unlink()
    write("english", tmp_path / "old")
    assert contents(tmp_path / "old") == contents(tmp_path / "fresh")


def test_an_interrupted_export_can_be_run_again(write, tmp_path, full_disk):
    write("chinese", tmp_path / "fresh")
    write("english", tmp_path / "used")
    with full_disk(2000), pytest.raises(OSError, match="json"):
        write("chinese", tmp_path / "used")
    write("chinese", tmp_path / "used")
    assert contents(tmp_path / "used") == contents(tmp_path / "fresh")
