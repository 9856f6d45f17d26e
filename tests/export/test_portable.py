"""The portable graph in a bare session, against the model file that it was made from.

PyTorch is imported late, so that tests/arm64.sh can rerun some of these without it.
"""

import numpy as np
import onnx
import pytest

import lmtool.export
from lmtool import LanguageModel, LmtoolError
from lmtool.export import portable
from lmtool.export.container import repack
from lmtool.export.graph import cpu_kernels, hashed_counts, joined
from lmtool.export.portable import portable_graph
from lmtool.runtime.counts.table import LEVELS, MOST_DEPTH, RATIOS, read_tables
from lmtool.runtime.engines.onnx_runtime import onnxruntime
from lmtool.runtime.files.model_file import ModelFile
from lmtool.runtime.graph.builder import Graph
from lmtool.runtime.vocabulary.ids import END


def asker(graph, options=None):
    session = onnxruntime.InferenceSession(graph, options)

    def ask(token, state=None, candidates=None, k=0):
        rows = len(token)
        if state is None:
            state = np.zeros((rows, session.get_inputs()[1].shape[1]), np.float32)
        candidates = np.empty((rows, 0), np.int64) if candidates is None else candidates
        feed = {"token": token, "state": state, "candidates": candidates, "k": [k]}
        return session.run(None, {name: np.asarray(value) for name, value in feed.items()})

    ask.session = session
    return ask


def check_walk(lm, workshop, rows):
    """Follow sentences of the corpus, with random tokens among them, and ask all kinds of thing."""
    graph, size, random = portable_graph(lm.file), len(lm.vocabulary), np.random.default_rng(rows)
    onnx.checker.check_model(graph, full_check=True)
    language = "chinese" if "我" in lm.vocabulary else "english"
    lines = workshop.corpus(language).read_text("utf-8").splitlines()[:60]
    text = [id_ for line in lines for id_ in [*lm.vocabulary.encode(lm.tokenize(line)), END]]
    ask, token, state, states = asker(graph), np.full(rows, END), None, [lm.start()] * rows
    for time, following in enumerate(np.reshape(text[: 24 * rows], (rows, 24)).T):
        expected, k = lm.log_probs_batch(states), [0, 1, 5, 20, size + 7][time % 5]
        candidates = random.integers(0, [10, size][time % 2], (rows, [0, 1, 3, 200][time % 4]))
        scores, top, ids, state = ask(token, state, candidates, k)
        assert scores == pytest.approx(np.take_along_axis(expected, candidates, 1), abs=1e-4)
        assert top == pytest.approx(-np.sort(-expected[:, END:])[:, :k], abs=1e-4)
        assert top == pytest.approx(np.take_along_axis(expected, ids, 1), abs=1e-4)
        assert all(len(set(row)) == len(row) for row in ids.tolist())
        token = random.integers(END, size, rows) if time % 7 == 6 else following
        states = lm.step_batch(states, token)[1]


@pytest.mark.parametrize("rows", [1, 5])
def test_every_kind_of_model_scores_as_in_python(workshop, any_lm, rows):
    check_walk(any_lm, workshop, rows)


@pytest.mark.parametrize("precision", ["int8", "int4", "fp32"])
def test_every_precision_scores_as_in_python(workshop, few_tabulated, precision):
    check_walk(workshop.model(precision=precision), workshop, 2)


@pytest.fixture
def few_tabulated(monkeypatch):
    """Treat the tests' vocabularies and matrices as large ones."""
    monkeypatch.setattr(cpu_kernels, "MOST_FOLDED", 0)
    monkeypatch.setattr(joined, "MOST_TABULATED", 20)
    monkeypatch.setattr(joined, "MOST_MULTIPLIED", 10 * 48)
    monkeypatch.setattr(joined, "SLOW_WIDTH", 48)


@pytest.mark.parametrize("precision", ["int8", "int4", "fp16", "fp32"])
def test_a_network_of_many_words_scores_as_in_python(workshop, few_tabulated, precision):
    from lmtool.export.assembly import assemble
    from lmtool.train.run_folder import RunFolder

    folder = RunFolder(workshop.run())
    network = folder.best_network()
    data = assemble(network, network.zero_state(1), folder.corpus, precision)
    for rows in 1, 3:
        check_walk(LanguageModel(ModelFile(data, "test"), "cpu"), workshop, rows)


@pytest.mark.parametrize(
    "shape", [{"tied": False}, {"cell": "gru"}, {"cell": "lstm", "layers": 2}, {"highways": 1}]
)
def test_a_network_of_any_shape_scores_as_in_python(workshop, few_tabulated, shape):
    from lmtool.export.assembly import assemble
    from lmtool.train.network.network import Network
    from lmtool.train.network.settings import NetworkSettings
    from lmtool.train.run_folder import RunFolder

    corpus, sizes = RunFolder(workshop.run()).corpus, {"hidden": 48, "bands": [16, 30]}
    network = Network(NetworkSettings.model_validate(sizes | shape), corpus.vocabulary.tokens)
    network.initialize(corpus.train, corpus.counts)
    data = assemble(network.eval(), network.zero_state(1), corpus, "int8")
    check_walk(LanguageModel(ModelFile(data, "test"), "cpu"), workshop, 1)


@pytest.mark.parametrize(("order", "room"), [(2, 1e9), (4, 0), (4, 300), (6, 1e9)])
def test_tables_of_any_depth_and_size_score_as_in_python(workshop, lm, order, room):
    from lmtool.train.counts.counting import count_ngrams
    from lmtool.train.counts.estimation import Estimator
    from lmtool.train.run_folder import RunFolder

    counts = count_ngrams(RunFolder(workshop.run()).corpus.train, len(lm.vocabulary), order)
    weights = np.random.default_rng(0).uniform(0.1, 0.9, (order, order)) * np.tri(order)
    data = repack(lm.file, [Estimator(counts).table(room).weighted(weights)])
    check_walk(LanguageModel(ModelFile(data, "test"), "cpu"), workshop, 3)


def random_table(size, words, depth, seed=0):
    """N-grams of `words`, of every level. As in an ARPA file, a context may lack its suffixes."""
    from lmtool.train.counts.estimation import Order, pack_table

    random, orders, parents = np.random.default_rng(seed), [], np.array(words)
    for _ in range(depth):
        chance = min(0.7, 2000 / len(parents) / len(words))
        rows, columns = (random.random((len(parents), len(words))) < chance).nonzero()
        ratios = RATIOS[random.integers(1, LEVELS, len(rows))]
        orders.append(Order(parents[rows], np.take(words, columns), ratios))
        parents = np.arange(len(rows))
    weights = random.uniform(0, 0.9, (depth + 1, depth + 1))
    return pack_table(random.random(size), orders).weighted(weights)


def test_random_tables_on_top_of_each_other_score_as_in_python(lm):
    size = len(lm.vocabulary)
    words = [0, END, 17, size - 1]  # An empty slot reads as an entry for word 0.
    tables = [random_table(size, words, depth, seed=depth) for depth in (3, 1, MOST_DEPTH)]
    lm = LanguageModel(ModelFile(repack(lm.file, tables), "test"), "cpu")
    ask, token, state, states = asker(portable_graph(lm.file)), [END] * 4, None, [lm.start()] * 4
    for following in np.random.default_rng(0).choice(words, (40, 4)):
        expected = lm.log_probs_batch(states)
        scores, top, ids, state = ask(token, state, [range(size)] * 4, size)
        assert scores == pytest.approx(expected, abs=1e-4)
        assert top == pytest.approx(np.take_along_axis(expected, ids, 1), abs=1e-4)
        token, states = following, lm.step_batch(states, following)[1]


def test_a_table_may_have_the_most_words_and_no_more():
    size, graph = hashed_counts.MOST_HASHED_WORDS, Graph()
    words = [END, *range(size - 4, size)]
    table = random_table(size, words, MOST_DEPTH)
    counts = hashed_counts.HashedCounts(graph, [table])
    found = counts.of_candidates(counts.along("fed"), "targets", graph.floats(-20))
    inputs = {"fed": (np.int64, ["T", 1]), "targets": (np.int64, ["T", 1])}
    model = graph.model(inputs, {found: (np.float32, ["T", 1])})
    ids = np.random.default_rng(0).choice(words, 500)
    feed = {"fed": np.append(END, ids[:-1])[:, None], "targets": ids[:, None]}
    (scores,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    expected = table.mix(table.contexts_in(ids), ids, np.full(len(ids), -20.0))
    assert scores[:, 0] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(LmtoolError, match="at most 2,097,152 tokens"):
        hashed_counts.HashedCounts(Graph(), [table.widened(size + 1)])


def test_more_contexts_than_a_state_can_number_are_refused(lm, tmp_path, monkeypatch):
    monkeypatch.setattr(hashed_counts, "MOST_CONTEXTS", 100)
    with pytest.raises(LmtoolError, match="too large for this target"):
        lmtool.export.make_portable(lm.path, tmp_path / "lm.onnx")
    assert not list(tmp_path.iterdir())


def test_the_state_of_another_graph_divides_nothing_by_zero(lm):
    """That would kill the process on older versions of ONNX Runtime."""
    ask = asker(portable_graph(lm.file))
    state = np.ones_like(ask([END])[3])  # Slot 1 is for token 0, which is never a context.
    assert np.isfinite(ask([END], state, [[END]], k=1)[0]).all()


def test_an_adapted_model_keeps_its_new_words(workshop, lm, tmp_path):
    lines = [
        f"The jury met zorblat {word}." for word in ["today", "quenfy", "at home", "yesterday"]
    ]
    (tmp_path / "domain.txt").write_text("\n".join(lines * 2))
    lmtool.export.adapt(lm.path, tmp_path / "domain.txt", tmp_path / "adapted.onnx", weight=0.5)
    adapted = LanguageModel(tmp_path / "adapted.onnx", "cpu")
    new = adapted.vocabulary["zorblat"]
    assert new >= len(lm.vocabulary)
    for rows in 1, 5:
        check_walk(adapted, workshop, rows)
    ask, state = asker(portable_graph(adapted.file)), None
    for token in [END, *adapted.vocabulary.encode(["the", "jury", "met"])]:
        score, _, ids, state = ask([token], state, [[new]], k=1)
    assert ids.item() == new
    assert score.item() == pytest.approx(adapted.step(adapted.start("the jury met"), new)[0], 1e-4)


@pytest.mark.parametrize("most_moves", [hashed_counts.MOST_MOVES, 3])
def test_every_entry_of_a_table_gets_a_slot_of_its_own(monkeypatch, most_moves):
    monkeypatch.setattr(hashed_counts, "MOST_MOVES", most_moves)  # Few moves need more slots.
    pairs = np.random.default_rng(0).zipf(1.3, (30_000, 2))
    pairs = np.unique(np.minimum(pairs, 200_000) - 1, axis=0)
    owners, words = np.unique(pairs[:, 0], return_inverse=True)[1] + 1, pairs[:, 1]
    lengths, places = hashed_counts._hash(owners, words)
    assert len(set(zip(owners, places, strict=True))) == len(words)
    hashes = (words + 1) * hashed_counts.MULTIPLIERS[:, None] % hashed_counts.PRIME
    assert (hashes % lengths[owners] == places).any(0).all()
    assert (lengths.sum() < 1.06 * len(words)) == (most_moves > 3)


@pytest.mark.parametrize("name", ["v1/int8", "v1/int4", "v2/int8", "v2/fp16", "v2/adapted"])
def test_a_released_file_has_a_portable_graph_too(workshop, request, name):
    path = request.config.rootpath / f"tests/formats/{name}.onnx"
    check_walk(LanguageModel(path, "cpu"), workshop, 3)


def test_a_row_of_zeros_starts_a_sentence_beside_rows_that_go_on(lm):
    start = np.random.default_rng(0).normal(0, 0.5, len(lm.file.json("start_state")))
    start[lm.file.start_state().size :] = 0  # the contexts of a table
    data = repack(lm.file, read_tables(lm.file), start_state=start.tolist())
    lm = LanguageModel(ModelFile(data, "test"))
    ask, the = asker(portable_graph(lm.file)), lm.vocabulary["the"]
    state = ask([END, END])[3]
    state[1] = 0
    scores = ask([the, END], state, [[lm.vocabulary["cat"]], [the]])[0]
    expected = [lm.step(lm.start("the"), "cat")[0], lm.step(lm.start(), "the")[0]]
    assert scores[:, 0] == pytest.approx(expected, abs=1e-4)


def test_a_band_runs_only_when_it_is_needed(workshop, tmp_path):
    lm = workshop.model(counts=False)
    graph, last = portable_graph(lm.file), len(lm.vocabulary) - 1

    def bands_run(**question):
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
        ask = asker(graph, options)
        ask([END], **question)
        return (tmp_path / ask.session.end_profiling()).read_text().count(': "LogSoftmax"')

    assert bands_run(candidates=[[END]]) == bands_run(k=1) == 1
    assert bands_run(candidates=[[END, last]]) == 2
    assert bands_run(k=last) == len(lm.file.header.bands) - 1


def test_each_branch_has_the_matrices_that_it_multiplies(lm, tmp_path):
    """ONNX Runtime would pack those of an outer graph anew at every run."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    onnxruntime.InferenceSession(portable_graph(lm.file), options)

    def are_own(graph):
        own = {tensor.name for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == cpu_kernels.INTEGER_PRODUCT:
                yield node.input[1] in own
            for field in node.attribute:
                yield from are_own(field.g)

    assert set(are_own(onnx.load(tmp_path / "loaded.onnx").graph)) == {True}


@pytest.mark.parametrize("counts", [False, True])
def test_an_id_past_the_vocabulary_is_an_error(workshop, few_tabulated, counts):
    lm = workshop.model(counts=counts)
    ask, size = asker(portable_graph(lm.file)), len(lm.vocabulary)
    for token, candidate in (size, END), (END, size):
        with pytest.raises(Exception, match="out of"):
            ask([token], candidates=[[candidate]])


@pytest.mark.parametrize("kind", ["chinese", "char-aware"])
def test_graphs_use_only_the_types_that_the_webgpu_bundle_has(workshop, kind):
    def types(graph):
        inner = [field.g for node in graph.node for field in node.attribute if field.HasField("g")]
        return {tensor.data_type for tensor in graph.initializer}.union(*map(types, inner))

    file = ModelFile.open(workshop.file(kind))
    for data in file.data, portable_graph(file):
        names = set(map(onnx.TensorProto.DataType.Name, types(onnx.load_from_string(data).graph)))
        assert not names & {"INT16", "UINT16", "DOUBLE"}


def test_export_writes_the_tokens_beside_the_graph(workshop, lm, tmp_path):
    for _ in range(2):  # Its own files are replaced.
        done = lmtool.export.export(tmp_path / "lm.v2.onnx", run=workshop.run(), target="portable")
    lines = (tmp_path / "lm.v2.tokens.txt").read_text("utf-8").splitlines()
    assert lines == [f"{token} {id_}" for id_, token in enumerate(lm.vocabulary)]
    scores = asker(done.path)([END], candidates=[[lm.vocabulary["the"]]])[0]
    assert scores.item() == pytest.approx(lm.step(lm.start(), "the")[0], abs=1e-4)


def test_a_recognisers_token_list_is_not_replaced(workshop, tmp_path):
    (tmp_path / "lm.tokens.txt").write_text("<blk> 0\n")
    with pytest.raises(LmtoolError, match=r"lm\.tokens\.txt"):
        lmtool.export.export(tmp_path / "lm.onnx", run=workshop.run(), target="portable")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["<blk> 0\n"]


def test_a_wrong_graph_is_not_written(workshop, tmp_path, monkeypatch):
    monkeypatch.setattr(portable.FileStep, "_add_band", lambda self, band, scores, *_: scores)
    with pytest.raises(LmtoolError, match="portable graph differs"):
        lmtool.export.export(tmp_path / "lm.onnx", run=workshop.run(), target="portable")
    assert not list(tmp_path.iterdir())
