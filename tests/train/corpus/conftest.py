import itertools
import random

import pytest

from lmtool.runtime.text.settings import ReadingSettings, TextSettings
from lmtool.train.corpus.build import build_corpus
from lmtool.train.corpus.settings import CorpusSettings


@pytest.fixture(scope="session")
def story():
    """400 different sentences, each with a number that no other has."""
    choose = random.Random(0).choice
    openings = ["The cat", "My friend", "Then I", "Later Mr. Lee"]
    middles = ["didn’t see", "walked past", "counted", "spoke of"]
    endings = ["in London.", "by the river.", "at home, twice!", "with the cat."]
    return "".join(
        f"{choose(openings)} {choose(middles)} {number} boats {choose(endings)}\n"
        for number in range(400)
    )


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def notes():
    return []


@pytest.fixture
def build(tmp_path, notes):
    """Build a corpus in a new folder, from flat settings."""
    numbers = itertools.count()

    def build(*sources, seed=0, vocabulary=None, run=build_corpus, out=None, **flat):
        def pick(kind):
            return kind(**{key: flat.pop(key) for key in kind.__annotations__ if key in flat})

        options = {"settings": pick(CorpusSettings), "reading": pick(ReadingSettings)}
        options["text"] = flat.pop("text", None) or TextSettings(**flat)
        if vocabulary is not None:
            options["vocabulary"] = vocabulary
        out = out or tmp_path / f"corpus{next(numbers)}"
        return run(sources, out, seed=seed, note=notes.append, **options)

    return build


@pytest.fixture
def contents():
    """All of a corpus that reaches a model, for comparing two."""
    return lambda corpus: (
        corpus.vocabulary.to_json(),
        [part.tolist() for part in (corpus.train, corpus.valid, corpus.test)],
        corpus.text,
    )
