"""The native Example parser and the writer, against the protobuf library."""

import random
from contextlib import suppress

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from support.records import (
    RECORDED,
    crc32c,
    example,
    framed,
    outcomes,
    parsed,
    plain,
    put,
    recorded,
    sequence_example,
)

import batchfeed as bf
from batchfeed import _native
from batchfeed.core.columns import rows_of
from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.sources import Feature, TFRecord

CASES = recorded("edge_cases.json")
EDGES = RECORDED / "edge_cases.tfrecord"


def test_checksums():
    assert _native.masked_crc(b"123456789") == 0xC78AB0E5
    rng = random.Random(0)
    for data in map(rng.randbytes, [*range(40), *range(280, 300), 575, 576, 1000, 70_001]):
        value = crc32c(data)
        assert _native.portable_crc32c(data) == value
        assert _native.masked_crc(data) == ((value >> 15 | value << 17) + 0xA282EAD8) % 2**32


def filled(sample):
    """A feature that only other records have is empty."""
    return {name: values for name, values in sorted(plain(sample).items()) if values}


def expected(kinds):
    read = {"bytes": bytes.fromhex, "float": float, "int64": int}
    return [read[kind](value) for kind, values in kinds.items() for value in values]


def test_edge_cases_read_as_in_protobuf():
    for case, found in zip(CASES["records"], outcomes(TFRecord(EDGES, "example")), strict=True):
        if case["name"] == "key_not_utf8":  # TensorFlow takes it too
            assert plain(found["x"]) == case["var_len"]["int64"]
        elif "error" in case["protobuf"]:
            assert "edge_cases.tfrecord: it is not a valid Example" in str(found)
        else:
            wanted = {name: expected(kinds) for name, kinds in case["protobuf"].items()}
            np.testing.assert_equal(filled(found), filled(wanted), case["name"])


@pytest.mark.parametrize(("key", "default"), [("scalar", None), ("scalar_with_default", -7)])
def test_scalars_and_defaults_follow_tensorflow(key, default):
    source = TFRecord(EDGES, {"x": Feature("x", shape=(), default=default)})
    for case, found in zip(CASES["records"], outcomes(source), strict=True):
        if not case["hand_assembled"]:
            wanted = case[key]["int64"]
            assert isinstance(found, bf.SampleError) == isinstance(wanted, dict), case["name"]
            assert isinstance(wanted, dict) or found["x"] == wanted


def random_features(rng):
    def values():
        make = rng.choice(
            [
                lambda: rng.randbytes(rng.choice([0, 3, 200])),
                lambda: float(np.float32(rng.gauss(0, 100))),
                lambda: rng.randrange(-(2**63), 2**63) >> rng.randrange(64),
            ]
        )
        return [make() for _ in range(rng.randrange(4))]

    features = {name: values() for name in rng.sample(["a", "b/c", "é", ""], rng.randrange(5))}
    lists = {n: [values() for _ in range(rng.randrange(4))] for n in rng.sample("stu", 2)}
    return features, lists if rng.random() < 0.5 else None


def test_random_examples_round_trip(tmp_path):
    rng = random.Random(1)
    records = [random_features(rng) for _ in range(200)]
    payloads = [example(*record) for record in records]
    source = TFRecord(put(tmp_path / "a", framed(payloads)), "example")
    assert list(map(filled, source)) == [filled(parsed(payload)) for payload in payloads]
    assert [parsed(bf.writers.example(*record)) for record in records] == list(
        map(parsed, payloads)
    )

    rows = bf.Loader(source, batch_size=200, collate=lambda rows: rows).peek()
    assert plain(rows) == plain(list(source))
    assert set(rows[0]) == {"a", "b/c", "é", "", "s", "t", "u"}


def test_mutated_examples_fail_cleanly_or_agree_with_protobuf(tmp_path):
    rng, payloads = random.Random(2), []
    for _ in range(1000):
        data = bytearray(example(*random_features(rng)) + example(*random_features(rng)))
        place = rng.randrange(len(data) + 1)
        data[place : place + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        payloads.append(bytes(data))
    compared = 0
    source = TFRecord(put(tmp_path / "a", framed(payloads)), "example", ["a", "b/c", "s"])
    for payload, found in zip(payloads, outcomes(source), strict=True):
        try:
            wanted = parsed(payload)
        except DecodeError:
            continue
        # The library's C parser sets a whole map entry aside if it has an unknown field.
        if not has_unknown_fields(payload):
            compared += 1
            assert repr(filled(found)) == repr(filled({n: wanted.get(n, []) for n in found}))
    assert compared > 200


def in_one_read(source):
    """Like `outcomes`, but neighbours are parsed together."""
    samples, rows = {}, np.arange(len(source))
    try:
        source.read(rows, None, Executor())
    except RowFaults as faults:
        samples = dict.fromkeys(faults.causes)
        rows = np.setdiff1d(rows, list(samples))
    columns = {name: rows_of(c) for name, c in source.read(rows, None, Executor()).items()}
    for place, row in enumerate(rows.tolist()):
        samples[row] = {name: column[place] for name, column in columns.items()}
    return [samples[row] for row in range(len(source))]


@pytest.mark.parametrize("columns", [["n", "x", "raw"], ["n"], ["raw", "m"]])
@pytest.mark.parametrize("repeated", [b"", example({"n": [5, 6]})])
def test_records_that_resemble_the_first_are_read_for_what_they_are(tmp_path, columns, repeated):
    model = example({"n": [1, 300], "m": -1, "x": [0.5, 2.0], "raw": b"abcdef"}) + repeated
    payloads = [model]
    for place, byte in enumerate(model):
        for other in {byte ^ 1 << bit for bit in range(8)} | {0, 10, 18, 26, ord("m")}:
            payloads.append(model[:place] + bytes([other]) + model[place + 1 :])
    source = TFRecord(put(tmp_path / "a", framed(payloads)), "example", columns)
    compared = 0
    for payload, found, alone in zip(payloads, in_one_read(source), outcomes(source), strict=True):
        assert (found is None) == isinstance(alone, bf.SampleError)
        assert found is None or repr(filled(found)) == repr(filled(alone))
        with suppress(DecodeError):
            wanted = parsed(payload)
            if not has_unknown_fields(payload):
                compared += 1
                assert repr(filled(found)) == repr(filled({n: wanted.get(n, []) for n in columns}))
    assert compared > 200


def has_unknown_fields(payload):
    message = sequence_example().FromString(payload)
    return any(len(UnknownFieldSet(part)) for part in (message.context, message.lists))


def test_a_list_and_a_feature_of_one_name(tmp_path):
    source = TFRecord(put(tmp_path / "a", framed([example({"a": 1}, {"a": [2, 3]})])), "example")
    assert plain(source[0]) == {"a": [1], "lists/a": [[2], [3]]}


def test_the_writer_takes_arrays_and_text_and_refuses_the_rest():
    record = bf.writers.example(
        {"a": np.eye(2, dtype=bool), "b": "é", "c": np.array(["x"]), "d": 0.5}
    )
    assert parsed(record) == {"a": [1, 0, 0, 1], "b": ["é".encode()], "c": [b"x"], "d": [0.5]}
    for value in (None, 2**63, [1, "a"], 1j):
        with pytest.raises(TypeError, match="'a' must hold"):
            bf.writers.example({"a": value})
