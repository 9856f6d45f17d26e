import pytest

from lmtool import LanguageModel
from lmtool.runtime.text.tokenizer import Tokenizer
from lmtool.train.corpus.prepare import prepare

LINES = (
    "My card number is 4111111111111111 and my login is Tr0ub4dor77x.\n"
    "Write to quzzy@example.com about the mp3 of 1999 for $20.\n"
) * 40
ASR = {"numbers": "spell", "punctuation": "drop", "unit": "utterance"}
TRACES = "4111", "r0ub4", "uzzy", "oneoneone", "ubfourdor"


def traces(text):
    text = text.lower().replace(" ", "").replace("▁", "")
    return [trace for trace in TRACES if trace in text]


@pytest.mark.parametrize("options", [{}, ASR, {"tokens": "char"}, {"tokens": "subword"}])
def test_private_text_is_in_nothing_that_is_written(build, write, tmp_path, options):
    source = write("a.txt", LINES)
    corpus = build(source, out=tmp_path / "out", **options)
    build(source, run=prepare, out=tmp_path / "out" / "prepared", **options)
    written = [path.read_bytes() for path in tmp_path.glob("out/**/*.*") if path.suffix != ".ids"]
    assert not traces(b"".join([*written, corpus.text.subword_model]).decode(errors="ignore"))
    learned = "".join(corpus.vocabulary[i] for i in corpus.train.tolist())
    assert not traces(learned)
    assert "".join(Tokenizer(corpus.text).tokenize("the mp3 of 1999 for $20")) in learned
    assert corpus.report.private == 120


@pytest.mark.parametrize("options", [{"private": "keep"}, {"pretokenized": True}])
def test_it_can_be_kept(build, write, notes, options):
    assert "4111111111111111" in build(write("a.txt", LINES), **options).vocabulary
    assert any("--private drop" in note for note in notes) == ("pretokenized" in options)


def test_it_can_be_dropped_from_pretokenized_text(build, write):
    corpus = build(write("a.txt", LINES), pretokenized=True, private="drop")
    assert not traces("".join(corpus.vocabulary))


def test_no_call_on_the_exported_file_gives_it_back(workshop, write, tmp_path):
    from lmtool.export import export
    from lmtool.train import train

    settings = workshop.settings(epochs=12, bands=[8])
    train(write("a.txt", LINES * 3), run=tmp_path / "run", settings=settings, device="cpu")
    lm = LanguageModel(export(tmp_path / "a.onnx", run=tmp_path / "run").path, "cpu")
    assert not any(secret in lm.file.data for secret in (b"41111111", b"0ub4dor", b"quzzy"))
    written = "".join(lm.generate("My card", temperature=0))
    assert written.startswith(" number is")
    assert not traces(written + "".join(found.text for found in lm.complete("my login is tr0")))
