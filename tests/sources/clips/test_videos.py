import sys

import numpy as np
import pytest
from PIL import Image
from support.streams import frozen
from support.videos import moving, sequential, write_video

import batchfeed as bf
from batchfeed.ops import RandomWindow
from batchfeed.recipes import video_eval, video_train
from batchfeed.sources import Videos

LENGTHS = {"jump/a.mp4": 21, "jump/deep/b.MKV": 30, "run/c.avi": 4, "run/d.mp4": 12}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    for seed, (name, length) in enumerate(LENGTHS.items()):
        write_video(root / name, moving(length, seed=seed), g=8, bf=2)
    (root / "run/._c.avi").write_bytes(b"litter")
    return root


def test_a_sample_is_the_central_clip(root):
    source = Videos(root, 3, stride=2)
    assert (source.classes, source.labels.tolist()) == (["jump", "run"], [0, 0, 1, 1])
    assert source.lengths.tolist() == list(LENGTHS.values())
    assert source.sizes.tolist() == [[48, 64]] * 4
    sample = source[0]
    assert sample["key"] == str(root / "jump/a.mp4")
    assert sample["frame_index"].tolist() == [8, 10, 12]
    assert frozen(sample["video"]) == frozen(sequential(sample["key"])[8:13:2])
    assert frozen(next(iter(bf.Loader(source)))["video"][0]) == frozen(sample["video"])


@pytest.mark.parametrize(("pad", "numbers"), [("last", [0, 2, 3, 3]), ("loop", [0, 2, 0, 2])])
def test_short_videos_are_padded_and_marked(root, pad, numbers):
    sample = Videos(root, 4, 2, pad=pad)[2]
    assert frozen(sample["video"]) == frozen(sequential(root / "run/c.avi")[numbers])
    assert sample["frame_index"].tolist() == numbers
    assert sample["frame_valid"].tolist() == [True, True, False, False]


def test_short_videos_can_be_refused(root):
    with pytest.raises(bf.SampleError, match=r"c\.avi.*4 frames, but the clip spans 5"):
        Videos(root, 3, 2, pad="error")[2]


def test_random_windows_hold_their_frames_also_through_combinators(root):
    source = bf.sources.Concat([bf.sources.Subset(Videos(root, 3), [1, 3]), Videos(root, 3, 2)])
    seen = set()
    for batch in bf.Loader(source, RandomWindow(), batch_size=3, shuffle=True, epochs=3):
        for key, clip, numbers in zip(
            *map(batch.get, ("key", "video", "frame_index")), strict=True
        ):
            assert np.array_equal(clip, sequential(key)[numbers])
            seen.add((key, *numbers))
    assert len(seen) > 10


def test_the_stream_is_the_same_for_any_workers_ranks_cache_and_resume(root, cache):
    def loader(batch_size=2, **options):
        keys = ("video", "label")
        options |= {"batch_size": batch_size, "shuffle": True, "epochs": 2, "keys": keys}
        return bf.Loader(Videos(root, 4), video_train(32), **options)

    expected = list(loader(workers=0))
    assert (expected[0][0].shape, expected[0][0].dtype) == ((2, 4, 32, 32, 3), np.uint8)
    assert frozen(loader(workers=3)) == frozen(expected)
    assert frozen(loader(1, shard=(1, 2))) == frozen([(v[1:], n[1:]) for v, n in expected])
    first, resumed = loader(), loader()
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert frozen(resumed) == frozen(expected[1:])


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "it is empty"), (b"<html>404</html>", "cannot decode it")]
)
def test_a_bad_file_is_named_or_replaced(tmp_path, content, cause):
    write_video(tmp_path / "a.mp4", moving(5))
    (tmp_path / "b.mp4").write_bytes(content)
    source = Videos(tmp_path, 2)
    for use in (lambda: list(bf.Loader(source)), lambda: source[1], lambda: source.lengths):
        with pytest.raises(bf.SampleError, match=rf"b\.mp4.*{cause}"):
            use()
    (batch,) = bf.Loader(source, video_eval(16), batch_size=2, on_error="replace")
    assert batch["valid"].tolist() == [True, False]
    assert [key for (key,) in bf.Loader(source, keys=("key",))][1] == [str(tmp_path / "b.mp4")]


def test_grey_rotation_and_the_limit_on_pixels(tmp_path):
    path = write_video(tmp_path / "phone.mp4", moving(3), turn=90)
    whole = sequential(path)
    assert np.array_equal(Videos(path, 3, exif=False)[0]["video"], whole)
    upright = Videos(path, 3)
    assert np.array_equal(upright[0]["video"][1], Image.fromarray(whole[1]).rotate(90, expand=True))
    assert upright.sizes.tolist() == [[64, 48]]
    grey = Videos(path, 3, mode="gray", rotate=False)[0]["video"]
    assert np.array_equal(grey, sequential(path, "gray")[..., None])
    with pytest.raises(bf.SampleError, match="max_pixels"):
        Videos(path, 3, max_pixels=100)[0]


def test_classes_globs_and_arguments(root, tmp_path, monkeypatch):
    assert Videos(root, 2, classes=["swim", "run"]).labels.tolist() == [1, 1]
    matched = Videos(root / "*/*.mp4", 2)
    assert len(matched) == 2 and "label" not in matched[0]
    (tmp_path / "notes.txt").touch()
    with pytest.raises(FileNotFoundError, match=r"No videos among.*notes\.txt"):
        Videos(tmp_path, 2)
    for arguments in ((0,), (2, 0), (None,), (2.5,)):
        with pytest.raises((ValueError, TypeError), match=r"frames|stride"):
            Videos(root, *arguments)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match=r"batchfeed\[video\]"):
        Videos(root, 2)


def test_open(root, tmp_path):
    assert bf.open(root)[0]["video"].shape == (16, 48, 64, 3)
    assert len(bf.open(root / "run/d.mp4", frames=5, stride=2)[0]["video"]) == 5
    (tmp_path / "train").symlink_to(root)
    with pytest.raises(bf.FormatError, match="holds the splits train"):
        Videos(tmp_path, 2)


def test_open_leaves_images_with_a_stray_video_alone(photos, tmp_path):
    (tmp_path / "ant").symlink_to(photos / "ant")
    write_video(tmp_path / "demo.mp4", moving(3))
    (tmp_path / "README.txt").touch()
    assert isinstance(bf.open(tmp_path), bf.sources.ImageFolder)


def test_real_videos(data):
    source = bf.open(data / "video", frames=8, stride=2)
    assert source.lengths.tolist() == [32, 107]
    (batch,) = bf.Loader(source, video_train(112), batch_size=2)
    assert batch["video"].shape == (2, 8, 112, 112, 3)


def test_explain_speaks_of_frames_and_not_of_jpeg_windows(root):
    part = bf.sources.Subset(Videos(root, 3), [0, 1])
    text = bf.Loader(part, video_train(16)).explain()
    lines = {line.split()[0]: line for line in text.splitlines()}
    assert "FFmpeg" in lines["decode"] and "JPEG" not in text
    assert "RandomWindow" in lines["select"] and "RandomWindow" not in text.partition("fused")[2]
    assert "NumPy" not in bf.Loader(part, RandomWindow()).explain()
