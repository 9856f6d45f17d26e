import base64
import hashlib
import json
import random
from dataclasses import replace

import onnx
import pytest

from lmtool import LanguageModel, LmtoolError
from lmtool.export.container import pack
from lmtool.runtime.files.model_file import ModelFile


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "model.onnx").write_bytes(data)
        return LanguageModel(tmp_path / "model.onnx", device="cpu")

    return load


def flipped(data, place, bit=0):
    changed = bytearray(data)
    changed[place] ^= 1 << bit
    return bytes(changed)


def resaved(data, change):
    model = onnx.load_from_string(data)
    change(model)
    return model.SerializeToString()


def foreign(model):
    model.producer_name = "pytorch"
    model.ClearField("metadata_props")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: flipped(data, 5000), "damaged"),
        (lambda data: flipped(data, -1, 6), "damaged"),
        (lambda data: resaved(data, lambda m: setattr(m, "doc_string", "mine")), "re-saved"),
        (
            lambda data: resaved(data, lambda m: m.metadata_props.add(key="a", value="b")),
            "re-saved",
        ),
        (lambda data: resaved(data, foreign), "not an lmtool model"),
        (lambda data: b"hello\n" * 100, "not an lmtool model"),
        (lambda data: data.replace(b"LMTOOL/0002/", b"LMTOOL/0003/"), "version 3, newer"),
    ],
)
def test_the_error_says_what_happened_to_the_file(lm, load, damage, message):
    with pytest.raises(LmtoolError, match=message):
        load(damage(lm.file.data))


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(LmtoolError, match="no model file"):
        LanguageModel(tmp_path / "none.onnx")
    with pytest.raises(LmtoolError, match="is a folder"):
        LanguageModel(tmp_path)


def test_a_thousand_kinds_of_damage_are_all_refused(lm, load):
    data, choose = lm.file.data, random.Random(0)
    metadata = lm.file.header.sections["vocabulary"][0]
    for number in range(1000):
        place = choose.randrange(choose.choice([0, metadata, len(data) - 200]), len(data))
        damaged = [
            data[:place],
            flipped(data, place, choose.randrange(8)),
            data[:place] + data[place + choose.randint(1, 40) :],
            data[:place] + choose.randbytes(choose.randint(1, 40)) + data[place:],
        ][number % 4]
        with pytest.raises(LmtoolError, match=r"model\.onnx"):
            load(damaged)


def sealed(file, header=None, **changes):
    """Return the file with other sections, and a checksum that matches them."""
    sections = {name: file.section(name) for name in file.header.sections}
    changes = {k: base64.b64encode(v) if isinstance(v, bytes) else v for k, v in changes.items()}
    model = onnx.load_from_string(file.data)
    model.ClearField("metadata_props")
    return pack(model, {}, header or file.header, sections | changes)


def resealed(data):
    return data[:-64] + hashlib.sha256(data[:-64]).hexdigest().encode()


def test_metadata_that_is_sealed_but_does_not_fit_is_refused(workshop, load):
    lm = workshop.model(counts=False)
    file = lm.file
    assert load(sealed(file)).score("the cat") == lm.score("the cat")
    fewer = file.json("vocabulary") | {"tokens": lm.vocabulary.tokens[:-1]}
    for data in (
        sealed(file, vocabulary=fewer),
        sealed(file, vocabulary=[]),
        sealed(file, text={"tokens": "word"}),
        sealed(file, start_state=[0.0]),
        resealed(file.data.replace(b'"bands":[0,', b'"bands":[9,')),
        sealed(file, replace(file.header, bands=[0, 10])),
        sealed(file, **{"part.step": b"nonsense"}),
    ):
        with pytest.raises(LmtoolError, match=r"model\.onnx"):
            load(data).score("the cat")


def test_a_model_cannot_make_us_read_another_file(lm, load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.bin").write_bytes(lm.file.data)
    part = onnx.load_from_string(lm.file.binary("part.step"))
    places = [e for t in part.graph.initializer for e in t.external_data if e.key == "location"]
    places[0].value = "other.bin"
    with pytest.raises(LmtoolError, match="cannot load"):
        load(sealed(lm.file, **{"part.step": part.SerializeToString()})).score("the")


def test_the_file_is_as_the_manual_describes_it(lm):
    data = lm.path.read_bytes()
    mark, version, offset, length, digest = data[-98:].decode().split("/")
    assert (mark, version) == ("LMTOOL", "0002")
    assert hashlib.sha256(data[:-64]).hexdigest() == digest
    model = onnx.load_from_string(data)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert data[int(offset) :][: int(length)].decode() == metadata["lmtool.header"]
    assert json.loads(metadata["lmtool.vocabulary"])["tokens"][:4] == [
        "<pad>",
        "<unk>",
        "<s>",
        "</s>",
    ]
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    assert [port.name for port in model.graph.input] == ["token", "state"]
    assert [port.name for port in model.graph.output] == ["log_probs", "next_state"]
    assert ModelFile(data, "again").header == lm.file.header
