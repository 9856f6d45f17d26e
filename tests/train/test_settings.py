from types import SimpleNamespace

import pytest
import torch

from lmtool import LmtoolError
from lmtool.runtime.text.settings import TextSettings
from lmtool.train.hardware import Hardware
from lmtool.train.network.network import Network
from lmtool.train.network.settings import NetworkSettings
from lmtool.train.plan import make_plan
from lmtool.train.recipe import Recipe
from lmtool.train.settings import KEYS, PRESETS, Choices


def gather(values=None, *, preset=None, config=None, purpose=None):
    return Choices.gather(values, preset=preset, config=config, purpose=purpose)


def plan(tokens, vocabulary=10_000, han=0.0, **values):
    report = SimpleNamespace(han_share=han)
    corpus = SimpleNamespace(
        train=range(tokens), vocabulary=range(vocabulary), report=report, text=TextSettings()
    )
    return make_plan(Choices(values), corpus, Hardware(torch.device("cpu")), None)


def test_options_beat_the_file_which_beats_the_preset(tmp_path):
    config = tmp_path / "settings.toml"
    config.write_bytes(b"\xef\xbb\xbfhidden = 99\r\nlayers = 3\r\n")
    choices = gather({"layers": "2", "bands": "10, 20"}, preset="tiny", config=config)
    found = choices.settings(NetworkSettings)
    assert (found.embedding, found.hidden, found.layers, found.bands) == (128, 99, 2, (10, 20))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": {"hiden": 5}}, "Did you mean hidden"),
        ({"values": {"hidden": "0"}}, "hidden cannot be '0'"),
        ({"values": {"minutes": "nan"}}, "minutes cannot be"),
        ({"values": {"cell": "lstn"}}, "'lstm'"),
        ({"values": {"case": "lower"}}, "'fold'"),
        ({"values": {"input": "characters", "tied": True}}, "tied=false"),
        ({"values": {"hidden": True}}, "hidden takes a number"),
        ({"values": {"preset": "tiny"}}, "Give it as --preset"),
        ({"preset": "huge"}, "tiny, base, large"),
        ({"config": __file__}, "not TOML"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(arguments, message):
    with pytest.raises(LmtoolError, match=message):
        gather(**arguments)


@pytest.mark.parametrize(
    "text",
    ["a = " + "[" * 5000, "hidden = " + "9" * 5000, "cell = 0x" + "f" * 5000, "a" * 5000 + " = 1"],
    ids=["nested", "decimal", "hexadecimal", "key"],
)
def test_an_outsized_value_in_a_file_gets_a_short_message(tmp_path, text):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(LmtoolError, match=r"not TOML|no setting") as refusal:
        gather(config=tmp_path / "settings.toml")
    assert len(str(refusal.value)) < 500


def test_a_file_may_spell_a_key_as_its_option_does(tmp_path):
    (tmp_path / "settings.toml").write_text("vocabulary-size = 99")
    assert gather(config=tmp_path / "settings.toml").values == {"vocabulary_size": 99}


def test_no_key_belongs_to_two_groups():
    assert sum(map(len, KEYS.values())) == len(set().union(*KEYS.values()))


@pytest.mark.parametrize(("preset", "millions"), [("char-small", 5), ("char-large", 18)])
def test_the_character_presets_have_their_published_sizes(preset, millions):
    settings = gather(preset=preset).settings(NetworkSettings)
    with torch.device("meta"):
        network = Network(settings, [f"w{n}" for n in range(10_000)])
    assert round(network.size / 1e6) == millions


def test_the_classic_presets_keep_their_own_recipe():
    assert {"word-small", "word-large", "classic"} < PRESETS.keys()
    small, large = (plan(n, **gather(preset="word-small").values) for n in (10**6, 10**8))
    assert small.recipe == Recipe(**gather(preset="word-small").given(Recipe), batch_size=20)
    assert large.recipe.batch_size == 100
    rates = [small.network.rate(place) for place in ("input", "layer", "output", "weight", "word")]
    assert rates == [0, 0.5, 0.5, 0, 0]


def test_more_text_gets_a_larger_network_less_dropout_and_fewer_passes():
    small, middle, large = plan(10_000, 1500), plan(10**6), plan(10**8, 100_000)
    assert small.network.hidden < middle.network.hidden
    assert small.network.dropout > middle.network.dropout > large.network.dropout == 0
    assert small.passes > middle.passes > large.passes
    assert {found.recipe.minutes for found in (small, middle, large)} == {30}


def test_a_given_length_or_setting_is_kept():
    found = plan(10**6, epochs=6, hidden=100, dropout=0.01, batch_size=3)
    assert (found.recipe.epochs, found.recipe.minutes, found.recipe.batch_size) == (6, None, 3)
    assert (found.network.hidden, found.network.dropout) == (100, 0.01)
    assert found.network.embedding == 256


def test_a_network_that_no_file_could_hold_is_refused():
    with pytest.raises(LmtoolError, match="billion"):
        plan(10**6, cell="lstm", hidden=16384, layers=4)


def test_chinese_characters_get_wide_bands_and_no_ngram_vectors():
    network = plan(10**7, 7000, han=0.9).network
    assert network.ngrams == 0
    assert [width for _, width in network.band_shapes(7000, 256)] == [256, 256, 128, 32]


def test_character_inputs_get_their_own_dropout_unless_one_is_given():
    chosen, given = (
        plan(10**6, input="characters", **own).network for own in ({}, {"dropout": 0.2})
    )
    assert 0 < chosen.rate("input") < chosen.dropout < chosen.rate("output")
    assert given.rate("input") == given.rate("output") == 0.2


def test_a_large_corpus_still_gets_weight_decay():
    assert plan(10**8, 100_000).recipe.weight_decay == 0.12
