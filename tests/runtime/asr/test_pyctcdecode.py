"""The adapter, in the real pyctcdecode. That pins numpy<2, so `make test-light` runs these."""

import multiprocessing
import sys

import pytest

from lmtool.runtime.asr import kenlm

pyctcdecode = pytest.importorskip("pyctcdecode")


@pytest.fixture
def decoder(speech):
    from lmtool.runtime.asr.pyctcdecode import build_ctcdecoder

    return build_ctcdecoder(speech.labels, speech.lm)


def test_the_model_corrects_a_letter_and_its_scores_are_weighted(speech, decoder):
    assert pyctcdecode.build_ctcdecoder(speech.labels).decode(speech.emissions) == speech.heard
    text, _, _, acoustic, total = decoder.decode_beams(speech.emissions)[0]
    assert text == decoder.decode(speech.emissions) == speech.said
    words = len(text.split() if text.isascii() else text)
    assert total - acoustic == pytest.approx(0.5 * speech.lm.score(text) + 1.5 * words, abs=1e-3)
    decoder.reset_params(alpha=0.0, beta=0.0)
    assert decoder.decode(speech.emissions) == speech.heard


@pytest.mark.skipif(sys.platform != "linux", reason="pyctcdecode's pools need fork")
def test_a_pool_decodes_a_batch(speech, decoder):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert decoder.decode_batch(pool, [speech.emissions] * 2) == [speech.said] * 2


def test_our_kenlm_module_stands_in_for_the_real_one(speech, monkeypatch):
    for module in pyctcdecode.decoder, pyctcdecode.language_model:
        monkeypatch.setattr(module, "kenlm", kenlm, raising=False)
    decoder = pyctcdecode.build_ctcdecoder(speech.labels, str(speech.lm.path))
    assert decoder.decode(speech.emissions, beam_prune_logp=-50) == speech.said


def test_a_saved_decoder_loads_with_its_weights(speech, decoder, tmp_path):
    from lmtool.runtime.asr.pyctcdecode import load_ctcdecoder

    decoder.reset_params(alpha=0.7, beta=0.25)
    decoder.save_to_dir(str(tmp_path))
    found, expected = (
        d.decode_beams(speech.emissions)[0] for d in (load_ctcdecoder(tmp_path), decoder)
    )
    assert (found[0], found[-1]) == (speech.said, expected[-1])
