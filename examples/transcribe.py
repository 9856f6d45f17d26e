"""From sound files to text, with a Hugging Face CTC model and lmtool's decoder.

    pip install transformers torch soundfile soxr
    python examples/transcribe.py model.onnx speech.flac

The first run downloads the acoustic model. Any CTC model with a vocab.json can take its place.
"""

import argparse

import soundfile
import soxr
import torch
from transformers import AutoModelForCTC, AutoProcessor

from lmtool import LanguageModel
from lmtool.runtime.asr import CtcDecoder

parser = argparse.ArgumentParser(description="Print the text of each sound file.")
parser.add_argument("model", help="a file from `lmtool export`")
parser.add_argument("sounds", nargs="+")
parser.add_argument("--recogniser", default="facebook/wav2vec2-base-960h")
parser.add_argument("--times", action="store_true", help="also print when each word was said")
options = parser.parse_args()

processor = AutoProcessor.from_pretrained(options.recogniser)
recogniser = AutoModelForCTC.from_pretrained(options.recogniser)
rate = processor.feature_extractor.sampling_rate
labels = processor.tokenizer.convert_ids_to_tokens(range(recogniser.config.vocab_size))
decoder = CtcDecoder(LanguageModel(options.model), labels, blank=recogniser.config.pad_token_id)

for path in options.sounds:
    samples, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
    samples = soxr.resample(samples.mean(1), own_rate, rate)
    with torch.inference_mode():
        logits = recogniser(**processor(samples, sampling_rate=rate, return_tensors="pt")).logits[0]
    best = decoder.nbest(logits, 1)[0]
    print(path, best.text)
    if options.times:
        frame = len(samples) / rate / len(logits)
        for word in best.words:
            print(f"{word.start * frame:8.2f} {word.end * frame:8.2f}  {word.text}")
