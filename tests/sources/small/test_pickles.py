import os
import pickle

import numpy as np
import pytest

import batchfeed as bf
from batchfeed.sources.small.pickles import load_arrays


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_arrays_come_back_in_every_protocol(protocol):
    table = np.arange(24).reshape(2, 3, 4)
    arrays = [table / 7, table.astype(">i2"), np.asfortranarray(table), table > 9, table[:, ::2]]
    arrays += [table.transpose(1, 0, 2), table[:0], np.float32(1.5)]
    loaded, numbers = load_arrays(pickle.dumps((arrays, [1, 2.5]), protocol), "a.pkl")
    assert numbers == [1, 2.5]
    for found, expected in zip(loaded, arrays, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_python_2s_spelling():
    """Its strings are bytes, and NumPy's functions were in numpy.core."""
    data = (
        b"\x80\x02]cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R"
        b"(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89U\x08\x00\x00\x80?\x00\x00\x00\xbftba."
    )
    assert load_arrays(data, "a.pkl")[0].tolist() == [1, -0.5]


def test_nothing_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for value, reason in [
        ([Trap()], r"would run \w+\.mkdir"),
        (np.array([None]), "not numbers"),
        ({"a": 1}, "holds a dict"),
    ]:
        with pytest.raises(bf.FormatError, match=rf"a\.pkl .*{reason}"):
            load_arrays(pickle.dumps(value), "a.pkl")
    assert not os.listdir(tmp_path)


def test_every_cut_is_an_error():
    data = pickle.dumps([np.arange(3)], 2)
    for length in range(len(data)):
        with pytest.raises(bf.FormatError, match=r"a\.pkl"):
            load_arrays(data[:length], "a.pkl")


def test_python_2s_text_protocol():
    data = (
        b"(lp0\ncnumpy.core.multiarray\nscalar\n(cnumpy\ndtype\n(S'f4'\nI0\nI1\ntR"
        b"S'\\x00\\x00\\x80?'\ntRa."
    )
    assert load_arrays(data, "a.pkl") == [1]
    with pytest.raises(bf.FormatError, match="holds a dict"):
        load_arrays(data[:-1] + b"(da.", "a.pkl")
