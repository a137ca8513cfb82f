"""Frames in SequenceExamples."""

import numpy as np
import pytest
from support.images import encode, pillow
from support.records import example, framed, parsed
from support.videos import moving

import batchfeed as bf
from batchfeed.ops import RandomWindow, Window
from batchfeed.recipes import video_eval, video_train

FRAMES = moving(9)


def write(path, *clips):
    """Each clip is its files. All but the last serve as flow too."""
    records = [
        example(
            {"clip/label/index": label},
            {"image/encoded": files, "FORWARD_FLOW/image/encoded": files[:-1]},
        )
        for label, files in enumerate(clips)
    ]
    path.write_bytes(framed(records))
    return path


def test_windows_of_video_and_flow(tmp_path):
    files = [encode(frame) for frame in FRAMES]
    pixels = np.stack([pillow(file) for file in files])
    source = bf.open(write(tmp_path / "a.tfrecord", files, files[:3]))
    assert np.array_equal(source[0]["video"], pixels)
    for batch in bf.Loader(source, RandomWindow(3, 2), batch_size=2, epochs=3):
        assert batch["label"].tolist() == [0, 1]
        assert batch["frame_index"][1].tolist() == [0, 1, 1]
        expected = pixels[batch["frame_index"]]
        assert np.array_equal(batch["video"], expected)
        np.testing.assert_allclose(batch["flow"], expected[..., :2] / 255 * 40 - 20, atol=1e-5)


def test_only_the_window_is_decoded(tmp_path):
    source = bf.open(write(tmp_path / "a.tfrecord", [*map(encode, FRAMES[:4]), b"junk", b"junk"]))
    assert bf.Loader(source, Window(4, position=0)).peek()["video"].shape == (1, 4, 48, 64, 3)
    with pytest.raises(bf.SampleError, match=r"a\.tfrecord.*frame 4: "):
        bf.Loader(source, Window(4, position=1)).peek()


def test_real_sequence(data):
    (path,) = (data / "tfrecord/sequence").iterdir()
    steps = parsed(path.read_bytes()[12:-4])["image/encoded"]
    source = bf.open(path.parent)
    (clip,) = bf.Loader(source, Window(2, 7, position=0)).peek()["video"]
    assert np.array_equal(clip, [pillow(steps[0][0]), pillow(steps[7][0])])
    for recipe in (video_train, video_eval):
        assert bf.Loader(source, recipe(64, frames=4)).peek()["video"].shape == (1, 4, 64, 64, 3)
