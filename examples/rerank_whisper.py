"""Rerank Whisper's hypotheses for sound files of up to 30 seconds each.

    pip install transformers torch soundfile soxr
    python examples/rerank_whisper.py model.onnx speech.flac

Train the model with `--for asr`, so that Whisper's capitals, punctuation and digits cost nothing.
With `--lists FILE` the hypotheses are saved too, for `lmtool rescore --tune` to find the weights.
"""

import argparse
import json
from pathlib import Path

import soundfile
import soxr
from transformers import GenerationMixin, WhisperForConditionalGeneration, WhisperProcessor

from lmtool import LanguageModel
from lmtool.runtime.asr import Rescorer, Weights

BEAM, RATE, MOST_SECONDS = 5, 16_000, 30

parser = argparse.ArgumentParser(description="Print the text of each English sound file.")
parser.add_argument("model", help="a file from `lmtool export`")
parser.add_argument("sounds", nargs="+", type=Path)
parser.add_argument("--recogniser", default="openai/whisper-tiny")
parser.add_argument("--weights", help="a file from `lmtool rescore --save-weights`")
parser.add_argument("--lists", type=Path, help="write the N-best lists here")
options = parser.parse_args()

processor = WhisperProcessor.from_pretrained(options.recogniser)
whisper = WhisperForConditionalGeneration.from_pretrained(options.recogniser)
processor.tokenizer.set_prefix_tokens(language="en", task="transcribe", predict_timestamps=False)
prompt = processor.tokenizer("", return_tensors="pt").input_ids[:, :-1]
weights = Weights.read(options.weights) if options.weights else Weights(0.2, length_bonus=1.0)
rescorer = Rescorer(LanguageModel(options.model), weights)

lines = []
for path in options.sounds:
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    if len(samples) > MOST_SECONDS * rate:
        parser.error(f"{path} is over {MOST_SECONDS} seconds. Cut it into utterances.")
    samples = soxr.resample(samples.mean(1), rate, RATE)
    # Whisper's own `generate` returns copies of its best text. The general one returns the beam.
    beam = GenerationMixin.generate(
        whisper,
        processor(samples, sampling_rate=RATE, return_tensors="pt").input_features,
        decoder_input_ids=prompt,
        num_beams=BEAM,
        num_return_sequences=BEAM,
        output_scores=True,
        return_dict_in_generate=True,
    )
    texts = [t.strip() for t in processor.batch_decode(beam.sequences, skip_special_tokens=True)]
    # The beam's scores are means over the tokens. The language model's are sums, so these must be.
    scores = beam.sequences_scores * (beam.beam_indices >= 0).sum(1)
    hypotheses = list(zip(texts, scores.tolist(), strict=True))
    print(path, rescorer.best(hypotheses))
    listed = [{"text": text, "score": score} for text, score in hypotheses]
    lines.append(json.dumps({"id": path.stem, "hyps": listed}) + "\n")
if options.lists:
    options.lists.write_text("".join(lines), "utf-8")
