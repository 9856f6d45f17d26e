"""The sherpa-onnx graphs, loaded by the real package beside a tiny random transducer."""

import io
from itertools import product
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import sentencepiece

from lmtool import LanguageModel, LmtoolError
from lmtool.export import export
from lmtool.export.graph import file_step
from lmtool.export.sherpa import Symbols, sherpa_graph
from lmtool.runtime.engines.onnx_runtime import onnxruntime
from lmtool.runtime.errors import InputError
from lmtool.runtime.graph.builder import Graph
from lmtool.runtime.vocabulary.ids import END
from lmtool.train import train

sherpa_onnx = pytest.importorskip("sherpa_onnx")

FEATURES, WIDTH, FRAMES = 80, 8, 4
SYMBOLS = ["<blk>", *sorted(set("我们他老师今天明昨去银行在西安走喜欢中国")), "<unk>"]
AUDIO = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)


def write_tokens(path, symbols):
    path.write_text("".join(f"{s} {i}\n" for i, s in enumerate(symbols)), encoding="utf-8")
    return path


def recipe(workshop, folder, language, symbols, **changes):
    tokens = write_tokens(folder / "tokens.txt", [*symbols, "#0", "#1"])
    settings = workshop.settings(epochs=2, punctuation="drop", token_list=tokens, **changes)
    run = train(workshop.corpus(language), run=folder / "run", settings=settings, device="cpu").run
    lm = LanguageModel(export(folder / "own.onnx", run=run).path, "cpu")
    return SimpleNamespace(folder=folder, run=run, tokens=tokens, symbols=symbols, lm=lm)


@pytest.fixture(scope="module")
def english(workshop, tmp_path_factory):
    """A model trained on upper-case pieces that are laid out as icefall's are."""
    folder, model = tmp_path_factory.mktemp("english"), io.BytesIO()
    text = workshop.corpus().read_text().upper().replace(".", "").replace(",", "")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text.splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=70,
        user_defined_symbols=["<blk>", "<sos/eos>"],
        unk_id=2,
        bos_id=-1,
        eos_id=-1,
        character_coverage=1.0,
        minloglevel=2,
    )
    (folder / "bpe.model").write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    symbols = [pieces.id_to_piece(i) for i in range(70)]
    return recipe(workshop, folder, "english", symbols, subword_model=folder / "bpe.model")


@pytest.fixture(scope="module")
def chinese(workshop, tmp_path_factory):
    """Han characters, with a highway and n-gram vectors. Its list has no `<sos/eos>`."""
    folder = tmp_path_factory.mktemp("chinese")
    return recipe(workshop, folder, "chinese", SYMBOLS, ngrams=200, ngram_embedding=16, highways=1)


@pytest.fixture(params=["english", "chinese"])
def trained(request):
    return request.getfixturevalue(request.param)


def own_scores(lm, symbols):
    """Return each symbol's log-probability in turn, and that of ending after them."""
    state, scores = lm.start(), []
    for symbol in symbols:
        score, state = lm.step(state, lm.vocabulary[lm.tokenizer.normalize(symbol)])
        scores.append(score)
    return scores, lm.finish(state)


def transducer(folder, tokens, bias, *, online):
    """Write a transducer whose logits are `bias` [V] plus a little noise. Return its options."""
    random = np.random.default_rng(1)

    def save(name, graph, inputs, outputs, **metadata):
        model = graph.model(inputs, outputs)
        onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        onnx.save(model, folder / f"{name}.onnx")
        return str(folder / f"{name}.onnx")

    def floats(*shape):
        return np.float32, shape

    graph = Graph()
    frames = graph.op("Slice", "x", *map(graph.ints, ([0], [1 if online else FRAMES], [1])))
    weights = graph.floats(random.normal(0, 0.1, (FEATURES, WIDTH)))
    graph.op("Sin", graph.op("MatMul", frames, weights), name="out")
    inputs, outputs = {"x": floats("N", "T", FEATURES)}, {"out": floats("N", "U", WIDTH)}
    if online:
        for name in "hc":
            inputs[name] = floats(1, "N", 1)
            outputs[graph.op("Identity", name)] = inputs[name]
        sizes = {"num_encoder_layers": 1, "d_model": 1, "rnn_hidden_size": 1}
        metadata = {"model_type": "lstm", "T": 4, "decode_chunk_len": 4, **sizes}
    else:
        inputs["lengths"] = np.int64, ["N"]
        outputs[graph.op("Min", "lengths", graph.ints(FRAMES))] = inputs["lengths"]
        metadata = {"model_type": "zipformer2"}
    encoder = save("encoder", graph, inputs, outputs, **metadata)

    graph = Graph()
    last = graph.op("Gather", "y", graph.ints(1), axis=1)
    graph.op("Gather", graph.floats(random.normal(0, 1, (len(bias), WIDTH))), last, name="out")
    ports = {"y": (np.int64, ["N", 2])}, {"out": floats("N", WIDTH)}
    decoder = save("decoder", graph, *ports, vocab_size=len(bias), context_size=2)

    graph = Graph()
    weights = graph.floats(random.normal(0, 0.3, (WIDTH, len(bias))))
    noise = graph.op("MatMul", graph.op("Add", "heard", "said"), weights)
    graph.op("Add", noise, graph.floats(bias), name="out")
    inputs = dict.fromkeys(["heard", "said"], floats("N", WIDTH))
    joiner = save("joiner", graph, inputs, {"out": floats("N", len(bias))})
    files = {"encoder": encoder, "decoder": decoder, "joiner": joiner, "tokens": str(tokens)}
    return files | {"decoding_method": "modified_beam_search"}


def symbols_of(tokens):
    return [token.replace(" ", "▁") for token in tokens]


def test_online_scores_in_sherpa_equal_ours(trained, tmp_path):
    path = export(tmp_path / "lm.onnx", run=trained.run, target="sherpa-online").path
    bias = [-30 * symbol.startswith("<") for symbol in trained.symbols]
    options = transducer(tmp_path, trained.tokens, bias, online=True)
    recognizer = sherpa_onnx.OnlineRecognizer.from_transducer(**options, lm=str(path), lm_scale=0.5)
    stream = recognizer.create_stream()
    stream.accept_waveform(16000, AUDIO)
    stream.input_finished()
    while recognizer.is_ready(stream):
        recognizer.decode_stream(stream)
    heard = symbols_of(recognizer.tokens(stream))
    assert len(heard) > 8
    assert recognizer.lm_probs(stream) == pytest.approx(own_scores(trained.lm, heard)[0], abs=0.01)


def test_offline_sherpa_chooses_what_our_scores_do(trained, tmp_path):
    """Three symbols in four frames make 81 texts. The beam holds them all, for the LM to rank."""
    path = export(tmp_path / "lm.onnx", run=trained.run, target="sherpa-offline").path
    allowed = trained.symbols[4:7]
    bias = [0 if symbol in allowed else -1000 for symbol in trained.symbols]
    options = transducer(tmp_path, trained.tokens, bias, online=False) | {"max_active_paths": 81}

    def decode(**lm):
        recognizer = sherpa_onnx.OfflineRecognizer.from_transducer(**options, **lm)
        stream = recognizer.create_stream()
        stream.accept_waveform(16000, AUDIO)
        recognizer.decode_stream(stream)
        return tuple(symbols_of(stream.result.tokens))

    def total(text):
        scores, end = own_scores(trained.lm, text)
        return sum(scores) + end

    best = max(product(allowed, repeat=FRAMES), key=total)
    assert decode(lm=str(path), lm_scale=1e4) == best != decode()


@pytest.mark.parametrize("precision", ["int8", "int4", "fp16", "fp32"])
def test_offline_graph_ignores_padding_and_takes_empty_texts(english, tmp_path, precision):
    path, own = tmp_path / "lm.onnx", tmp_path / "own.onnx"
    export(path, run=english.run, precision=precision, target="sherpa-offline")
    lm = LanguageModel(export(own, run=english.run, precision=precision).path, "cpu")
    onnx.checker.check_model(path)
    session = onnxruntime.InferenceSession(path)
    for texts in (["the cat sat on the mat", "", "a dog"], ["", ""]):
        rows = [[english.symbols.index(t.upper()) for t in lm.tokenize(text)] for text in texts]
        lengths = np.array([len(row) for row in rows])
        x = np.array([row + [0] * (lengths.max() - len(row)) for row in rows], np.int64)
        (nll,) = session.run(None, {"x": x, "x_lens": lengths})
        assert -nll == pytest.approx(lm.score_batch(texts), abs=1e-3)


def test_offline_graph_scores_every_kind_of_model_as_in_python(workshop, any_lm, monkeypatch):
    monkeypatch.setattr(file_step, "BLOCK_ROWS", 7)
    language = "chinese" if "我" in any_lm.vocabulary else "english"
    lines = workshop.corpus(language).read_text("utf-8").splitlines()[:5]
    rows = [list(any_lm.vocabulary.encode(any_lm.tokenize(line))) for line in lines]
    symbols, lengths = Symbols(list(range(len(any_lm.vocabulary))), END), list(map(len, rows))
    session = onnxruntime.InferenceSession(sherpa_graph(any_lm.file, symbols, "sherpa-offline"))
    x = np.array([row + [0] * (max(lengths) - len(row)) for row in rows])
    (nll,) = session.run(None, {"x": x, "x_lens": np.array(lengths)})
    scorer = any_lm.scorer
    expected = [sum(scorer.walk(scorer.start, [*row, END])[0]) for row in rows]
    assert -nll == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_no_call_computes_the_vectors_of_all_tokens(trained, tmp_path, precision):
    path = export(
        tmp_path / "lm.onnx", run=trained.run, precision=precision, target="sherpa-online"
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    onnxruntime.InferenceSession(path.path, options)
    loaded = Graph()
    loaded.nodes += onnx.load(tmp_path / "loaded.onnx").graph.node
    fed = loaded.downstream(["x", "h0", "c0"])
    assert [node.op_type for node in loaded.nodes if node.output[0] not in fed] == []


def swapped(symbols):
    return [*symbols[:10], symbols[11], symbols[10], *symbols[12:]]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (swapped, lambda symbols: f"'{symbols[10]}' has id 11"),
        (lambda symbols: symbols[:-1], lambda symbols: f"lacks: '{symbols[-1]}'"),
        (lambda symbols: [*symbols, "▁ZEBRA"], lambda _: "the model lacks: '▁ZEBRA'"),
        (lambda symbols: symbols[1:], lambda _: "gives id 0 to '<sos/eos>'"),
        (lambda symbols: [*symbols, symbols[5]], lambda symbols: f"71: '{symbols[5]}' is listed"),
        (lambda symbols: [*symbols, "two words"], lambda _: "line 71: expected a symbol"),
        (lambda symbols: [], lambda _: "no symbol for id 0"),
    ],
)
def test_ids_that_do_not_line_up_are_refused_by_name(english, tmp_path, change, named):
    tokens = write_tokens(tmp_path / "tokens.txt", change(english.symbols))
    (path := tmp_path / "lm.onnx").write_bytes(earlier := english.lm.file.data)
    with pytest.raises(InputError) as error:
        export(path, run=english.run, target="sherpa-online", token_list=tokens)
    assert named(english.symbols) in str(error.value)
    assert path.read_bytes() == earlier


def test_a_model_with_a_vocabulary_of_its_own_is_refused(english, chinese, workshop, tmp_path):
    options = {"path": tmp_path / "lm.onnx", "run": workshop.run(), "target": "sherpa-offline"}
    with pytest.raises(InputError, match="--token-list"):
        export(**options)
    with pytest.raises(InputError, match="trained on whole words"):
        export(**options, token_list=english.tokens)
    fewer = write_tokens(tmp_path / "tokens.txt", [s for s in chinese.symbols if s != "国"])
    with pytest.raises(InputError, match=r"The model has tokens that .* lacks: '国'"):
        export(**options | {"run": chinese.run}, token_list=fewer)


def test_the_command_takes_a_token_list_as_windows_saves_it(english, lmtool, tmp_path):
    windows = b"\xef\xbb\xbf" + english.tokens.read_bytes().replace(b"\n", b"\r\n") + b"\r\n"
    (tmp_path / "tokens.txt").write_bytes(windows)
    options = "--run", english.run, "--target", "sherpa-online", "--token-list", "tokens.txt"
    assert "modified_beam_search" in lmtool("export", "lm.onnx", *options).stderr
    clean = export(tmp_path / "clean.onnx", run=english.run, target="sherpa-online").path
    assert (tmp_path / "lm.onnx").read_bytes() == clean.read_bytes()
    with pytest.raises(LmtoolError, match="another host"):
        LanguageModel(clean)
