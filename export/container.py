"""Writing the model file: the graph, then its metadata, then the trailer that seals both."""

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, replace

import onnx

from lmtool.runtime.errors import RunError
from lmtool.runtime.files.model_file import (
    DIGEST_LENGTH,
    FORMAT_VERSION,
    MAX_FILE_BYTES,
    MAX_SECTION_BYTES,
    OWN_BYTES,
    TRAILER_FIELDS,
    Header,
)

# Shapes and axes must be in the graph for ONNX Runtime to infer shapes from them.
INLINE_BYTES = 1024


def pack(
    model: onnx.ModelProto,
    parts: Mapping[str, onnx.ModelProto],
    header: Header,
    sections: Mapping[str, object],
) -> bytes:
    """Return the file. A section of bytes is stored as Base64, and any other as JSON."""
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > MAX_FILE_BYTES * 0.95:
        raise RunError("This network is over ONNX's limit of 2 GB. Export it as int8 or int4.")
    data = bytearray(model.SerializeToString())
    offsets, offset = {}, 0
    for tensor in model.graph.initializer:
        raw = tensor.raw_data
        offsets[tensor.name] = offset = data.index(raw, offset)
        offset += len(raw)
    graphs = {f"part.{name}": _point_into_file(part, offsets) for name, part in parts.items()}

    places = {name: _append(data, name, value) for name, value in {**sections, **graphs}.items()}
    header_place = _append(data, "header", asdict(replace(header, sections=places)))
    fields = TRAILER_FIELDS % (FORMAT_VERSION, *header_place)
    data += _entry("trailer", fields.decode() + "0" * DIGEST_LENGTH)
    data[-DIGEST_LENGTH:] = hashlib.sha256(data[:-DIGEST_LENGTH]).hexdigest().encode()
    return bytes(data)


def _point_into_file(part: onnx.ModelProto, offsets: Mapping[str, int]) -> bytes:
    """Replace a part's weights by their places in the file."""
    for tensor in part.graph.initializer:
        if (length := len(tensor.raw_data)) > INLINE_BYTES:
            place = {"location": OWN_BYTES, "offset": offsets[tensor.name], "length": length}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.ClearField("raw_data")
    serialized: bytes = part.SerializeToString()
    return serialized


def _append(data: bytearray, name: str, value: object) -> list[int]:
    """Add a metadata entry, and return the offset and length of its value."""
    if isinstance(value, bytes):
        text = base64.b64encode(value).decode()
    else:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if (length := len(text.encode())) > MAX_SECTION_BYTES:
        raise RunError(
            f"The model's {name} section would be over {MAX_SECTION_BYTES >> 20} MB, which no "
            "model file may hold. Train with a smaller vocabulary."
        )
    data += _entry(name, text)
    return [len(data) - length, length]


def _entry(name: str, text: str) -> bytes:
    """Return one metadata entry. Protobuf merges messages that are written one after another."""
    model = onnx.ModelProto()
    model.metadata_props.add(key=f"lmtool.{name}", value=text)
    serialized: bytes = model.SerializeToString()
    return serialized
