"""A model's metadata as plain files, for hosts that cannot read it from the ONNX file."""

import json
from dataclasses import asdict
from pathlib import Path

from lmtool.runtime.files.atomic import write_atomically
from lmtool.runtime.model import LanguageModel
from lmtool.runtime.vocabulary.ids import END

# Written here, so that no sentence of the user's corpus is shipped with an application.
SAMPLES = [
    "",
    "The cat sat on the mat.",
    "It’s 3.50, isn't it?",
    "ＡＢＣ xqzzk",
    "我们明天去银行。",
    "打开WiFi，好吗？",
]


def write_assets(path: Path, folder: Path) -> None:
    """Write each JSON section of the model at `path`, and test vectors, into `folder`."""
    lm = LanguageModel(path, device="cpu")
    header = asdict(lm.file.header)
    names = [name for name in header.pop("sections") if not name.startswith("part.")]
    files = {f"{name}.json": lm.file.section(name) for name in names}
    texts = [*SAMPLES, *lm.generate_batch(count=4, max_tokens=20, seed=0)]
    for name, value in ("header", header), ("test_vectors", [_vector(lm, t) for t in texts]):
        files[f"{name}.json"] = json.dumps(value, ensure_ascii=False).encode()
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        write_atomically(folder / name, data)


def _vector(lm: LanguageModel, text: str) -> dict[str, object]:
    tokens = lm.tokenize(text)
    ids = [*lm.vocabulary.encode(tokens), END]
    log_probs, _ = lm.scorer.walk(lm.start(), ids)
    return {
        "text": text,
        "tokens": tokens,
        "ids": ids,
        "log_probs": log_probs,
        "score": lm.score(text),
    }
