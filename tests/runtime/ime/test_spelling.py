import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool.runtime.ime.spelling import Kind, Speller, fold_key
from lmtool.runtime.ime.tables import tables_of


@pytest.fixture(scope="module")
def readings(chinese):
    return tables_of(chinese).readings


@pytest.fixture(scope="module")
def spellers(readings):
    return Speller(readings), Speller(readings, "all")


@given(data=st.data())
def test_the_lattice_holds_every_true_split_at_no_cost(readings, spellers, data):
    syllables = data.draw(st.lists(st.sampled_from(readings.inventory), min_size=1, max_size=6))
    keys, end = "".join(syllables), 0
    for syllable in syllables:
        end += len(syllable)
        for speller in spellers:
            true = len(syllable), Kind.WHOLE, *readings.span(syllable, whole=True), 0.0
            assert true in speller.edges(keys[:end])


@given(data=st.data())
def test_the_beginning_of_a_syllable_reaches_it(readings, spellers, data):
    syllable = data.draw(st.sampled_from(readings.inventory))
    for length in range(1, len(syllable)):
        edges = [edge for edge in spellers[0].edges(syllable[:length]) if edge.length == length]
        assert any(syllable in readings.between(edge.low, edge.high) for edge in edges)


@given(keys=st.text("aeghinosuvz", max_size=8))
def test_fuzzy_pairs_only_add_readings_and_each_has_one_first_letter(readings, spellers, keys):
    plain, fuzzy = (speller.edges(keys) for speller in spellers)
    assert set(plain) <= set(fuzzy)
    for edge in fuzzy:
        assert len({syllable[0] for syllable in readings.between(edge.low, edge.high)}) == 1
        assert edge in plain or edge.cost > 0


@given(key=st.characters())
def test_a_key_folds_to_one_key(key):
    assert len(fold_key(key)) == 1
    assert fold_key(fold_key(key)) == fold_key(key)
