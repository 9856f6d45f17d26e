import pytest

from lmtool.runtime.errors import InputError
from lmtool.runtime.ime import Completer, PinyinInput, UserMemory
from lmtool.runtime.ime.user_file import Entry


def completions(completer, text, k=3):
    return [candidate.text for candidate in completer.complete(text, k)]


def test_a_name_comes_first_survives_a_restart_and_is_forgotten(chinese, tmp_path, offered, pick):
    path = tmp_path / "user.json"
    ime = PinyinInput(chinese, user_file=path)
    untaught = offered(ime, "likun")
    assert "李堃" not in untaught
    pick(ime, "likun", "李", "堃")
    assert offered(ime, "likun")[0] == "李堃"

    ime = PinyinInput(chinese, user_file=path)
    assert offered(ime, "li'kun")[0] == "李堃"
    assert ime.convert("likunquyinhang") == ["李堃去银行"]
    assert "李堃" in offered(ime, "lk", 5)
    assert ime.forget("李堃")
    assert not ime.forget("李堃")
    assert offered(PinyinInput(chinese, user_file=path), "likun") == untaught


def test_a_name_is_learned_from_inside_a_sentence(ime, offered, pick):
    pick(ime, "womenlikunquyinhang", "我们", "李", "堃", "去银行")
    assert offered(ime, "likun")[0] == "李堃"


def test_forgetting_spares_other_added_words(ime):
    ime.add_word("李堃")
    ime.add_word("李堃明")
    ime.forget("李堃")
    assert {entry.text for entry in ime.memory.entries()} == {"李堃明"}


def test_an_unknown_character_is_learned(ime, offered, pick):
    pick(ime, "kun", "堃")
    assert offered(ime, "kun")[0] == "堃"


def test_the_name_that_was_chosen_last_comes_first(ime, offered, pick):
    for _ in range(3):
        pick(ime, "likun", "李", "堃")
    pick(ime, "likun", "李", "琨")
    assert offered(ime, "likun", 2) == ["李琨", "李堃"]


def test_accepting_the_first_candidate_teaches_nothing(ime, pick):
    pick(ime, "womenquyinhang", "我们", "去银行")
    assert len(ime.memory) == 0


def test_learning_can_be_paused(ime, offered, pick):
    ime.learning = False
    pick(ime, "likun", "李")
    ime.learning = True
    ime.choose(0)
    ime.learning = False
    pick(ime, "likun", "李", "堃")
    assert len(ime.memory) == 0


def test_nothing_is_stored_without_a_file(ime, tmp_path, monkeypatch, pick):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    pick(ime, "likun", "李", "堃")
    assert len(ime.memory) and not list(tmp_path.iterdir())


def test_a_word_can_be_added_by_any_reading_or_by_one(ime, offered):
    ime.type("likun")
    ime.add_word("李堃")
    assert ime.candidates(1)[0].text == "李堃"
    ime.add_word("曾行", "Zeng1 hang2")
    assert offered(ime, "zenghang")[0] == "曾行"
    assert [e.pinyin for e in ime.memory.entries() if e.text == "曾行"] == ["zeng hang"]
    with pytest.raises(InputError, match="no known reading"):
        ime.add_word("abc")
    with pytest.raises(InputError, match="one syllable for each character"):
        ime.add_word("李堃", "li")
    ime.add_word("李琨", "LiKun")
    assert [e.pinyin for e in ime.memory.entries() if e.text == "李琨"] == ["li kun"]


def test_arguments_of_the_wrong_type_are_refused(ime):
    for call in ime.accepts, ime.import_words:
        with pytest.raises(InputError, match="not None"):
            call(None)
    with pytest.raises(InputError, match="limit must be a whole number"):
        UserMemory(limit="3")


def test_a_word_outside_the_vocabulary_is_completed_until_forgotten(lm, tmp_path):
    path = tmp_path / "user.json"
    assert completions(Completer(lm), "I met Zy") == []
    Completer(lm, path).learn("Zygmunt", "I met ")
    completer = Completer(lm, path)
    assert completions(completer, "The cat saw zy") == ["Zygmunt"]
    assert completions(completer, "ZY") == ["ZYGMUNT"]
    assert completions(completer, "Anna met ")[0] == "Zygmunt"
    assert completer.forget("zygmunt")
    assert completer.complete("Anna met ") == lm.complete("Anna met ")


def test_a_word_that_the_user_prefers_rises(lm):
    completer = Completer(lm)
    assert "book" not in completions(completer, "The cat saw the ", 1)
    for _ in range(5):
        completer.learn("book", "I saw the ")
    before = dict(lm.complete("The cat saw the ", 50))["book"]
    assert dict(completer.complete("The cat saw the ", 3))["book"] > before


def test_a_capital_that_only_starts_a_sentence_is_not_learned(lm):
    completer = Completer(lm)
    completer.learn("River", "")
    assert [entry.text for entry in completer.memory.entries()] == ["river"]


def test_numbers_and_private_fields_are_not_learned(lm):
    completer = Completer(lm)
    completer.learn("4111", "card ")
    completer.learning = False
    completer.learn("swordfish", "password ")
    assert len(completer.memory) == 0


def test_the_memory_is_bounded_and_keeps_added_words(lm):
    completer = Completer(lm, UserMemory(limit=3))
    completer.add_word("Quux")
    for word in "alpha", "beta", "alpha", "gamma":
        completer.learn(word)
    assert [entry.text for entry in completer.memory.entries()] == ["Quux", "alpha", "gamma"]
    completer.add_word("one")
    completer.add_word("two")
    with pytest.raises(InputError, match="full at 3 words"):
        completer.add_word("three")


def test_a_file_from_a_larger_memory_opens_whole_by_default(lm, tmp_path):
    path = tmp_path / "user.json"
    UserMemory(path, limit=20_000).learn(Entry(f"word{n}") for n in range(12_000))
    Completer(lm, path).learn("zebra")
    kept = UserMemory(path, limit=20_000).entries()
    assert (len(kept), kept[0].text, kept[-1].text) == (12_001, "word0", "zebra")
    assert len(UserMemory(path, limit=5)) == 5
