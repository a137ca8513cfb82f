"""Record files, written without batchfeed."""

import functools
import io
import json
import struct
import tarfile
from pathlib import Path

import numpy as np

# Written by TensorFlow, TFDS and MXNet, with the values that they read back.
RECORDED = Path(__file__).parents[1] / "recorded" / "records"
MAGIC = struct.pack("<I", 0xCED7230A)


def recorded(name):
    return json.loads((RECORDED / name).read_text())


@functools.cache
def _crc_table():
    table = list(range(256))
    for _ in range(8):
        table = [value >> 1 ^ (0x82F63B78 if value & 1 else 0) for value in table]
    return table


def crc32c(data):
    table, value = _crc_table(), 0xFFFFFFFF
    for byte in data:
        value = table[(value ^ byte) & 0xFF] ^ value >> 8
    return value ^ 0xFFFFFFFF


def _checksum(data):
    value = crc32c(data)
    return struct.pack("<I", ((value >> 15 | value << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + _checksum(struct.pack("<Q", length))


def framed(payloads):
    return b"".join(header(len(data)) + data + _checksum(data) for data in payloads)


def payloads_of(data):
    """The records of a plain TFRecord file, with all checksums checked."""
    payloads, start = [], 0
    while start < len(data):
        (length,) = struct.unpack_from("<Q", data, start)
        payloads.append(data[start + 12 : start + 12 + length])
        start += length + 16
    assert framed(payloads) == data
    return payloads


@functools.cache
def sequence_example():
    """The protobuf library's class for SequenceExample, whose context is an Example's features."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    def field(name, number, kind, extra=""):
        kind = f"type: {kind}" if kind.isupper() else f'type: TYPE_MESSAGE type_name: ".{kind}"'
        return f'field {{ name: "{name}" number: {number} {kind} {extra} }}'

    def a_map(owner, name, value):
        entry = f"{field('key', 1, 'TYPE_STRING')} {field('value', 2, value)}"
        nested = f'nested_type {{ name: "ItemsEntry" {entry} options {{ map_entry: true }} }}'
        return nested + field(name, 1, f"{owner}.ItemsEntry", many)

    many = "label: LABEL_REPEATED"
    kinds = {"bytes": "BytesList", "float": "FloatList", "int64": "Int64List"}
    messages = {kinds[k]: field("value", 1, f"TYPE_{k.upper()}", many) for k in kinds}
    messages["Feature"] = 'oneof_decl { name: "kind" }' + "".join(
        field(k, number, kinds[k], "oneof_index: 0") for number, k in enumerate(kinds, 1)
    )
    messages["Features"] = a_map("Features", "items", "Feature")
    messages["Steps"] = field("steps", 1, "Feature", many)
    messages["Lists"] = a_map("Lists", "items", "Steps")
    messages["Example"] = field("context", 1, "Features") + field("lists", 2, "Lists")
    text = "".join(f'message_type {{ name: "{name}" {body} }}' for name, body in messages.items())
    file = text_format.Parse(
        f'name: "e" syntax: "proto3" {text}', descriptor_pb2.FileDescriptorProto()
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _fill(feature, value):
    values = value if isinstance(value, list) else [value]
    if values:
        kind = {bytes: "bytes", float: "float", int: "int64"}[type(values[0])]
        getattr(feature, kind).value.extend(values)


def example(features, lists=None):
    message = sequence_example()()
    for name, value in features.items():
        _fill(message.context.items[name], value)
    for name, steps in (lists or {}).items():
        message.lists.items[name].SetInParent()
        for step in steps:
            _fill(message.lists.items[name].steps.add(), step)
    return message.SerializeToString(deterministic=True)


def parsed(payload):
    """Each feature's values, and each feature list's steps, as the protobuf library reads them."""

    def values(feature):
        kind = feature.WhichOneof("kind")
        return list(getattr(feature, kind).value) if kind else []

    message = sequence_example().FromString(payload)
    result = {name: values(feature) for name, feature in message.context.items.items()}
    for name, steps in message.lists.items.items():
        result["lists/" * (name in result) + name] = [values(step) for step in steps.steps]
    return result


def plain(value):
    """Samples and arrays as lists and dicts."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value


def write_examples(path, records):
    path.write_bytes(framed(map(example, records)))
    return path


def recordio_frame(payload):
    cuts = [i for i in range(0, len(payload), 4) if payload[i : i + 4] == MAGIC]
    parts = [payload[a + 4 : b] for a, b in zip([-4, *cuts], [*cuts, len(payload)], strict=True)]
    flags = [1, *[2] * (len(parts) - 2), 3] if cuts else [0]
    return b"".join(
        MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, parts, strict=True)
    )


def image_record(label, image, id=0):
    if isinstance(label, list):
        return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, id, 0, *label) + image
    return struct.pack("<IfQQ", 0, label, id, 0) + image


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=format) as archive:
        for name, data in members.items():
            member = data if isinstance(data, tarfile.TarInfo) else tarfile.TarInfo(name)
            member.size = 0 if member is data else len(data)
            archive.addfile(member, None if member is data else io.BytesIO(data))
    return stream.getvalue()


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def outcomes(source):
    """Each sample, or its SampleError."""
    import batchfeed as bf

    for index in range(len(source)):
        try:
            yield source[index]
        except bf.SampleError as error:
            yield error
