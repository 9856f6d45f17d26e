"""Writing the model file: the graph, then its metadata, then the trailer that seals both."""

import base64
import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace

import onnx

from lmtool.runtime.counts.table import Table
from lmtool.runtime.errors import RunError
from lmtool.runtime.files.model_file import (
    COUNTS,
    DIGEST_LENGTH,
    FORMAT_VERSION,
    MAX_FILE_BYTES,
    MAX_SECTION_BYTES,
    OWN_BYTES,
    TRAILER_FIELDS,
    Header,
    ModelFile,
)
from lmtool.runtime.graph.stored import stored_network

from .graph.counts import array_names, with_counts

# Shapes and axes must be in the graph for ONNX Runtime to infer shapes from them.
INLINE_BYTES = 1024
PART = "part."

Places = dict[str, list[int]]  # a tensor's offset and length, by its name


def pack(
    model: onnx.ModelProto,
    parts: Mapping[str, onnx.ModelProto],
    header: Header,
    sections: Mapping[str, object],
    tables: Sequence[Table] = (),
) -> bytes:
    """Return the file of a network's `model`, with any `tables` of counts mixed into it.

    A section of bytes is stored as it is, and any other as JSON.
    """
    if tables:
        model = with_counts(model, header.bands[-1], tables)
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > MAX_FILE_BYTES * 0.95:
        raise RunError("This network is over ONNX's limit of 2 GB. Export it as int8 or int4.")
    data, tensors = _serialize(model, {array_names(n)[1] for n in range(len(tables))})
    sections = dict(sections)
    if tables:
        sections[COUNTS] = [
            dict(zip(("codes", "words"), map(tensors.get, array_names(number)), strict=True))
            | {"word_bytes": table.words.itemsize, "weights": table.weights.tolist()}
            for number, table in enumerate(tables)
        ]
    for name, part in parts.items():
        sections[PART + name] = base64.b64encode(_point_into_file(part, tensors))

    places = {name: _append(data, name, value) for name, value in sections.items()}
    header_place = _append(data, "header", asdict(replace(header, sections=places)))
    fields = TRAILER_FIELDS % (FORMAT_VERSION, *header_place)
    data += _entry("trailer", fields.decode() + "0" * DIGEST_LENGTH)
    data[-DIGEST_LENGTH:] = hashlib.sha256(data[:-DIGEST_LENGTH]).hexdigest().encode()
    return bytes(data)


def repack(file: ModelFile, tables: Sequence[Table], **changed: object) -> bytes:
    """Return `file` with other tables of counts, and with any `changed` sections."""
    sections: dict[str, object] = {}
    parts = {}
    for name in file.header.sections:
        if name.startswith(PART):
            parts[name.removeprefix(PART)] = onnx.load_from_string(file.binary(name))
        elif name != COUNTS:
            sections[name] = file.section(name)
    contexts = [0.0] * sum(table.depth for table in tables)
    sections["start_state"] = file.start_state()[0].tolist() + contexts
    return pack(stored_network(file), parts, file.header, sections | changed, tables)


def _serialize(model: onnx.ModelProto, aligned: Collection[str]) -> tuple[bytearray, Places]:
    """Return a model's bytes, and where each tensor lies. Those named begin at a multiple of 4."""
    tensors = model.graph.initializer
    while True:
        data, places, end = bytearray(model.SerializeToString()), {}, 0
        for index, tensor in enumerate(tensors):
            raw = tensor.raw_data
            offset = data.index(raw, end)
            if tensor.name in aligned and len(raw) > INLINE_BYTES and offset % 4:
                tensors[index - 1].doc_string += " " * (-offset % 4)
                break
            places[tensor.name], end = [offset, len(raw)], offset + len(raw)
        else:
            return data, places


def _point_into_file(part: onnx.ModelProto, places: Places) -> bytes:
    """Replace a part's weights by their places in the file."""
    for tensor in part.graph.initializer:
        if tensor.external_data or len(tensor.raw_data) > INLINE_BYTES:
            tensor.ClearField("raw_data")
            tensor.ClearField("external_data")
            offset, length = places[tensor.name]
            for key, value in ("location", OWN_BYTES), ("offset", offset), ("length", length):
                tensor.external_data.add(key=key, value=str(value))
            tensor.data_location = onnx.TensorProto.EXTERNAL
    serialized: bytes = part.SerializeToString()
    return serialized


def _append(data: bytearray, name: str, value: object) -> list[int]:
    """Add a metadata entry, and return the offset and length of its value."""
    if isinstance(value, bytes):
        text = value.decode()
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
