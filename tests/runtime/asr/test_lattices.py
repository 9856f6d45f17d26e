import gzip
import math
import random
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtool.runtime.asr import Hypothesis, Rescorer, Utterance, Weights, read_nbest, rescore
from lmtool.runtime.asr.formats import lattices
from lmtool.runtime.errors import InputError

WORDS = ["the", "cat", "sat", "it's", "你好", ""]
SYMBOLS = "<eps> 0\n" + "".join(f"{word} {n}\n" for n, word in enumerate(WORDS[:-1], 1))


# A lattice here is a list of (source, target, word, score), from node 0 to the highest.
def last(arcs):
    return max(target for _, target, _, _ in arcs)


def kaldi(arcs, name="u"):
    lines = [f"{s}\t{t}\t{word or '<eps>'}\t{-score - 1},10,2_1" for s, t, word, score in arcs]
    return "\n".join([f"{name} ", *lines, f"{last(arcs)}\t0,0,", "", ""])


def kaldi_numbers(arcs):
    lines = [f"{s} {t} 77 {(WORDS.index(w) + 1) % 6} {-score},0" for s, t, w, score in arcs]
    return "\n".join(["u", *lines, str(last(arcs))])


def slf_on_links(arcs):
    header = f"# scaled\nVERSION=1.0\nUTTERANCE=u\nlmscale=4 base=10\nstart=0 end={last(arcs)}"
    nodes = [f"I={node} t=0.1" for node in range(last(arcs) + 1)]
    links = [
        f"J={n} START={s} END={t} W={octal(word) or '!NULL'} a={4 * score / math.log(10) - 8} l=2"
        for n, (s, t, word, score) in enumerate(arcs)
    ]
    return "\n".join([header, f"NODES={len(nodes)} LINKS={len(links)}", *nodes, *links])


def slf_on_nodes(arcs):
    count = last(arcs) + 1
    nodes = [f"I={node} W={'!NULL' if node else '<s>'}" for node in range(count)]
    links = []
    for node, (source, target, word, score) in enumerate(arcs, count):
        nodes.append(f'I={node} W="{word or "!NULL"}"')
        links += [f"S={source} E={node} a={score + 3 * bool(word)}", f"S={node} E={target}"]
    links = [f"J={number} {link}" for number, link in enumerate(links)]
    return "\n".join(["U=u wdpenalty=-3", f"N={len(nodes)} L={len(links)}", *nodes, *links])


def octal(word):
    return word if word.isascii() else "".join(f"\\{byte:o}" for byte in word.encode())


WRITERS = [kaldi, kaldi_numbers, slf_on_links, slf_on_nodes]


def read(folder, text, **options):
    (folder / "words.txt").write_bytes(SYMBOLS.encode())
    (folder / "a.lat").write_bytes(text.encode())
    return list(read_nbest(folder / "a.lat", **options))


def all_paths(arcs, node=0):
    if node == last(arcs):
        return {"": 0.0}
    best = {}
    for _, target, word, score in (arc for arc in arcs if arc[0] == node):
        for rest, ahead in all_paths(arcs, target).items():
            text = f"{word} {rest}".strip()
            best[text] = max(best.get(text, -math.inf), score + ahead)
    return best


@st.composite
def graphs(draw):
    size = draw(st.integers(1, 5))
    jumps = st.tuples(st.integers(0, size - 1), st.integers(1, 3))
    steps = [(node, 1) for node in range(size)] + draw(st.lists(jumps, max_size=8))
    labels = st.tuples(st.sampled_from(WORDS), st.integers(-20, 20))
    return [(node, min(node + jump, size), *draw(labels)) for node, jump in steps]


@given(arcs=graphs(), writer=st.sampled_from(WRITERS), paths=st.sampled_from([1, 3, 1000]))
def test_the_best_paths_are_those_that_brute_force_finds(tmp_path_factory, arcs, writer, paths):
    (utterance,) = read(tmp_path_factory.mktemp("lattice"), writer(arcs), paths=paths)
    expected = all_paths(arcs)
    found = {text: score for text, score, _ in utterance.hypotheses}
    assert utterance.id == "u"
    assert list(found.values()) == pytest.approx(sorted(expected.values())[::-1][:paths], abs=1e-6)
    assert found == pytest.approx({text: expected[text] for text in found}, abs=1e-6)
    assert utterance.lattice or len(found) == len(expected)


def of_list(pairs):
    """Return a lattice with one chain of arcs for each hypothesis."""
    arcs, end = [], 1 + sum(len(text.split()) for text, _ in pairs)
    for text, score in pairs:
        node = 0
        for word in text.split():
            target = 1 + sum(bool(arc[2]) for arc in arcs)
            arcs.append((node, target, word, 0))
            node = target
        arcs.append((node, end, "", score))
    return arcs


@pytest.mark.parametrize("writer", [kaldi, slf_on_nodes])
def test_a_lattice_of_a_list_gives_that_lists_result(any_lm, tmp_path, writer):
    pairs = [("the cat sad", -1), ("the [noise] cat sat", -1.5), ("", -9), ("我们 zq sat", -2)]
    rescorer = Rescorer(any_lm, Weights(0.7, 1, 2, rarity_bonus=0.3), hotwords=["zq"])
    lists = [Utterance("u", [Hypothesis(*pair) for pair in pairs])]
    expected, found = (
        {ranking.utterance.text(row): total for row, total in enumerate(ranking.totals)}
        for ranking in rescorer.rerank(lists + read(tmp_path, writer(of_list(pairs))))
    )
    assert found == pytest.approx(expected, abs=1e-3)


def sausage(said, wrong):
    """Return a lattice in which the recogniser slightly prefers a wrong word at every place."""
    source = random.Random(0)
    return [
        (node, node + 1, word, score)
        for node, right in enumerate(said.split())
        for word, score in [(right, -0.3), *((w, -source.random() / 9) for w in wrong)]
    ]


@pytest.mark.parametrize("kind", ["asr", "subword", "char-aware"])
def test_the_search_finds_a_path_far_beyond_the_n_best(workshop, tmp_path, kind):
    said = "the old judge sat on the mat in the morning"
    (utterance,) = read(tmp_path, kaldi(sausage(said, ["zq", "river", "book"])))
    assert said not in [text for text, _, _ in utterance.hypotheses]
    rescorer = Rescorer(workshop.model(kind), Weights(1), hotwords=["Siobhan Nguyen"])
    assert next(rescorer.rerank([utterance])).text == said


def test_the_search_keeps_a_hotword_that_the_model_dislikes(lm, tmp_path):
    arcs = sausage("the cat sat on the mat", ["zq", "river"])
    arcs += [(0, 1, "siobhan", -3), (1, 2, "nguyen", -3)]
    rescorer = Rescorer(lm, Weights(1), hotwords={"Siobhan Nguyen": 40})
    (ranking,) = rescorer.rerank(read(tmp_path, kaldi(arcs), paths=1))
    assert ranking.text == "siobhan nguyen sat on the mat"


def test_the_search_agrees_with_scoring_every_path(lm, tmp_path):
    source, rescorer = random.Random(1), Rescorer(lm, Weights(0.5, 1, 1, rarity_bonus=0.2))
    for _ in range(10):
        words = ["the", "cat", "sat", "a", "dog", "zq", "said", ""]
        arcs = [
            (node, node + 1, word, -3 * source.random())
            for node in range(3)
            for word in source.sample(words, 3)
        ]
        every = list(all_paths(arcs).items())
        (ranking,) = rescorer.rerank(read(tmp_path, kaldi(arcs), paths=1))
        assert ranking.text == rescorer.best(every)


def test_the_work_is_bounded_however_dense_the_lattice(lm, tmp_path, monkeypatch):
    from lmtool.runtime.asr.rescoring.lattice_search import LatticeSearch

    def counting(self, moves, *others):
        counts.append(len(moves))
        return follow(self, moves, *others)

    counts, follow = [], LatticeSearch._follow
    monkeypatch.setattr(LatticeSearch, "_follow", counting)
    arcs = [(node, node + 1, f"w{n}", 0) for node, n in product(range(5), range(2000))]
    (ranking,) = Rescorer(lm, Weights(1)).rerank(read(tmp_path, kaldi(arcs)))
    assert len(ranking.text.split()) == 5
    assert 1000 < sum(counts) < 8 * 1010


def test_lattices_are_tuned_on_and_written_as_lists_or_best_paths(lm, tmp_path):
    said = {"1": "the cat sat on the mat", "2": "a dog went to london today"}
    (folder := tmp_path / "decode").mkdir()
    for job, (name, text) in zip([9, 10], said.items(), strict=True):
        archive = kaldi(sausage(text, ["zq", "river"]), name) + "failed \n\n" * (job == 10)
        (folder / f"lat.{job}.gz").write_bytes(gzip.compress(archive.encode()))
    (references := tmp_path / "text").write_text("".join(f"{n} {t}\n" for n, t in said.items()))
    options = {"references": references, "tune": folder, "tune_references": references}
    report = rescore(lm, folder, out=tmp_path / "best", write="best", **options)
    assert (report.first_pass, report.rescored, report.utterances) == (100, 0, 3)
    assert (tmp_path / "best").read_text() == references.read_text() + "failed \n"
    rescore(lm, folder, weights=report.weights, out=tmp_path / "lists", paths=5)
    assert [own.text(0) for own in read_nbest(tmp_path / "lists")] == [*said.values(), ""]
    with pytest.raises(InputError, match="would replace an input"):
        rescore(lm, folder, lm_weight=1, out=folder / "lat.9.gz")


ARCS = [(0, 1, "the", -1), (1, 2, "cat", -2), (1, 2, "sat", -3), (2, 3, "", 0)]


@pytest.mark.parametrize("writer", WRITERS)
def test_several_lattices_may_share_a_file_however_it_is_saved(tmp_path, writer):
    text = f"{writer(ARCS)}\n\n{writer(ARCS[:2])}"
    for saved in text, "\ufeff" + text.replace("\n", " \r\n\r\n"):
        found = [[text for text, _, _ in own.hypotheses] for own in read(tmp_path, saved)]
        assert found == [["the cat", "the sat"], ["the cat"]]


def test_pauses_are_no_words(tmp_path):
    arcs = [(0, 1, "sil", 0), (1, 2, "silk", 0), (2, 3, "sp", 0), (3, 4, "!SENT-END", 0)]
    assert read(tmp_path, slf_on_nodes(arcs))[0].text(0) == "silk"


def test_a_folder_of_both_kinds_needs_the_format(tmp_path):
    (tmp_path / "one.slf").write_text(slf_on_nodes(ARCS).replace("U=u", "V=1"))
    (tmp_path / "two.lat").write_text(kaldi(ARCS))
    with pytest.raises(InputError, match="--format slf"):
        next(read_nbest(tmp_path))
    for format, name in ("slf", "one"), ("kaldi-lattice", "u"):
        assert [own.id for own in read_nbest(tmp_path, format=format)] == [name]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_cycle_is_named(tmp_path, writer):
    with pytest.raises(InputError, match=r"a\.lat, line \d: 'u' has a cycle, .*2 → "):
        read(tmp_path, writer([*ARCS, (2, 1, "the", 0)]))


@pytest.mark.parametrize(
    ("writer", "old", "new", "message"),
    [
        (kaldi, "\n3\t0,0,", "", "line 1: 'u' stops at state 3"),
        (kaldi, "cat\t1,", "cat\tx,", "line 3: a cost should be a number .* 'x'"),
        (kaldi, "cat\t1,", "cat\tnan,", "line 3: a cost should be a number"),
        (kaldi, "cat\t1,10,2_1", "cat\t1.5", "line 3: expected an arc"),
        (kaldi, "1\t2\tcat", "1\tb\tcat", "line 3: a state should be a whole number"),
        (kaldi, "the\t0,", "the\tInfinity,", "'u' has no path"),
        (kaldi_numbers, "77 2 ", "77 9 ", "label 9, which .*words.txt lacks"),
        (slf_on_links, "LINKS=4", "LINKS=5", "has 4 links, but its header says 5"),
        (slf_on_links, "END=3", "END=7", "refers to node 7"),
        (slf_on_links, "I=2", "I=1", "line 9: node 1 is listed twice"),
        (slf_on_links, "START=2 ", "", "line 14: S= should be a whole number, but is missing"),
        (slf_on_links, "W=cat", "W=a cat", "line 12: expected fields"),
        (slf_on_links, "W=cat", r"W=\377", "not UTF-8"),
        (slf_on_links, "I=2", "I=2 L=other", "sub-lattices"),
    ],
)
def test_a_broken_lattice_is_named(tmp_path, writer, old, new, message):
    assert old in writer(ARCS)
    with pytest.raises(InputError, match=message):
        read(tmp_path, writer(ARCS).replace(old, new))


@given(data=st.data(), writer=st.sampled_from(WRITERS))
def test_a_damaged_lattice_is_read_or_refused_by_name(tmp_path_factory, data, writer):
    text, folder = writer(ARCS), tmp_path_factory.mktemp("damaged")
    first = data.draw(st.integers(0, len(text)))
    text = (
        text[:first]
        + data.draw(st.text('=,\\" \n-10'))
        + text[first + data.draw(st.integers(0, 40)) :]
    )
    try:
        assert read(folder, text)
    except InputError as error:
        assert str(folder) in str(error)


def test_numbers_need_their_symbols_and_binary_lattices_are_named(tmp_path):
    (path := tmp_path / "lat.1").write_text(kaldi_numbers(ARCS))
    with pytest.raises(InputError, match="--symbols"):
        next(read_nbest(path))
    (tmp_path / "table").write_bytes(SYMBOLS.encode())
    assert next(read_nbest(path, symbols=tmp_path / "table")).text(0) == "the cat"
    path.write_bytes(gzip.compress(b"u \xd6\xfd\xb2\x7e\x06\0\0\0vector"))
    with pytest.raises(InputError, match="binary lattices"):
        next(read_nbest(path))


@pytest.mark.parametrize("writer", [kaldi, slf_on_links])
def test_the_arcs_of_a_lattice_are_limited(tmp_path, monkeypatch, writer):
    monkeypatch.setattr(lattices, "MOST_ARCS", 5)
    assert read(tmp_path, writer(ARCS))
    with pytest.raises(InputError, match="may have 5 arcs"):
        read(tmp_path, writer(ARCS * 2))
