import numpy as np
import pytest
from PIL import Image
from support.videos import moving, write_frames

import batchfeed as bf
from batchfeed.ops import RandomWindow
from batchfeed.recipes import video_eval, video_train
from batchfeed.sources import Frames

FRAMES = moving(12)


def write_flow(folder, count=11, pattern="flow_{axis}_{{:05d}}.png"):
    for channel, axis in enumerate("xy"):
        write_frames(folder, FRAMES[:count, ..., channel], pattern.format(axis=axis))
    return FRAMES[:count, ..., :2] / 255 * 40 - 20


def test_frames_are_in_the_order_of_their_numbers(tmp_path):
    write_frames(tmp_path / "run/a", FRAMES, "{}.png", first=0)
    write_frames(tmp_path / "jump/b", FRAMES[:3, :40], "v_{}.bmp")
    source = bf.open(tmp_path, frames=3, stride=4)
    assert (source.classes, source.labels.tolist()) == (["jump", "run"], [0, 1])
    assert (source.lengths.tolist(), source.sizes.tolist()) == ([3, 12], [[40, 64], [48, 64]])
    assert np.array_equal(source[0]["video"], FRAMES[[0, 2, 2], :40])
    assert np.array_equal(source[1]["video"], FRAMES[[2, 6, 10]])
    assert source[1]["key"] == str(tmp_path / "run/a")
    assert "label" not in Frames(tmp_path / "run", 3)[0]
    assert isinstance(bf.open(tmp_path), bf.sources.ImageFolder)


@pytest.mark.parametrize(
    "pattern", ["flow_{axis}_{{:05d}}.png", "{axis}_{{}}.png", "AB1-{{:06d}}{axis}.png"]
)
def test_pictures_and_flow_share_a_window(tmp_path, pattern):
    write_frames(tmp_path, FRAMES)
    flow = write_flow(tmp_path, pattern=pattern)
    starts = set()
    for batch in bf.Loader(Frames(tmp_path, 9), RandomWindow(), epochs=20):
        numbers = batch["frame_index"][0]
        assert np.array_equal(batch["video"][0], FRAMES[numbers])
        np.testing.assert_allclose(batch["flow"][0], flow[numbers], atol=1e-5)
        starts.add(numbers[0])
    assert starts == {0, 1, 2}
    np.testing.assert_allclose(Frames(tmp_path, 11, bound=5)[0]["flow"], flow / 4, atol=1e-5)


def test_only_the_frames_and_fields_that_are_needed_are_read(tmp_path):
    write_frames(tmp_path, FRAMES)
    write_flow(tmp_path)
    both = next(iter(bf.Loader(Frames(tmp_path, 3), video_eval(32))))
    for path in tmp_path.iterdir():
        if path.name not in ("img_00005.png", "img_00006.png", "img_00007.png"):
            path.write_bytes(b"broken")
    ((video,),) = bf.Loader(Frames(tmp_path, 3), video_eval(32), keys=("video",))
    assert np.array_equal(video, both["video"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: (f / "flow_y_00004.png").unlink(), "flow_x_00004.png has no y"),
        (lambda f: (f / "img_00006.png").write_bytes(b"junk"), "img_00006.png: "),
        (lambda f: write_frames(f, FRAMES[:1, :9], first=6), "img_00006.png: it is 64x9"),
        (lambda f: write_frames(f, FRAMES[:1], "cover.png"), "not frames of one numbered series"),
        (lambda f: write_frames(f, FRAMES[:1], "img_{}.jpg"), "have the same number"),
        (lambda f: write_frames(f, FRAMES[:3], first=13), "15 frames of 'video' but 11"),
        (lambda f: [p.unlink() for p in f.glob("flow*")], r"it has \['video'\], but"),
    ],
)
def test_a_bad_folder_is_named(tmp_path, change, cause):
    for name in ("a", "bad"):
        write_frames(tmp_path / name, FRAMES)
        write_flow(tmp_path / name)
    change(tmp_path / "bad")
    source = Frames(tmp_path, 3)
    for use in (lambda: source[1], lambda: list(bf.Loader(source, batch_size=2))):
        with pytest.raises(bf.SampleError, match=f"/bad.*{cause}"):
            use()


def test_real_flow(data):
    folder = data / "video/flow_frames"
    source = bf.open(folder, frames=5)
    levels = [[Image.open(folder / f"{a}_{n:05d}.jpg") for a in "xy"] for n in range(1, 6)]
    expected = np.stack([np.dstack(pair) for pair in levels]) / 255 * 40 - 20
    np.testing.assert_allclose(source[0]["flow"], expected, atol=1e-5)
    (batch,) = bf.Loader(bf.open(folder), video_train(112))
    assert (batch["flow"].shape, batch["flow"].dtype) == ((1, 16, 112, 112, 2), np.float32)
    assert batch["frame_valid"].sum() == 5


def test_a_split_has_the_labels_of_the_training_split(tmp_path):
    for name in ("train/jump/a", "train/run/b", "val/run/c"):
        write_frames(tmp_path / name, FRAMES[:2])
    (tmp_path / "train/empty").mkdir()
    for source in (Frames(tmp_path / "val", 2), bf.open(tmp_path, split="val", frames=2)):
        assert (source.classes, source.labels.tolist()) == (["jump", "run"], [1])
    with pytest.raises(bf.FormatError, match="splits train, val, not classes"):
        Frames(tmp_path, 2)
