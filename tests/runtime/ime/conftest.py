import pytest

from lmtool.runtime.ime import PinyinInput


@pytest.fixture(scope="session")
def chinese(workshop):
    """A model of characters, with punctuation."""
    return workshop.model("chinese")


@pytest.fixture
def ime(chinese):
    return PinyinInput(chinese)


@pytest.fixture(scope="session")
def offered():
    """Type keys afresh, and return the texts of the candidates."""

    def run(ime, keys, count=5000):
        ime.reset()
        ime.type(keys)
        return [candidate.text for candidate in ime.candidates(count)]

    return run


@pytest.fixture(scope="session")
def pick():
    """Type keys afresh, and choose each of some texts in turn."""

    def run(ime, keys, *texts):
        ime.reset()
        ime.type(keys)
        for text in texts:
            assert ime.choose([c.text for c in ime.candidates(5000)].index(text)) == text

    return run
