import numpy as np
import pytest
from support.videos import moving

import batchfeed as bf
from batchfeed import ops
from batchfeed.ops import RandomWindow, Window
from batchfeed.recipes import video_eval, video_train


def counting(length):
    """A clip whose pixels are their frame's number."""
    return np.arange(length, dtype=np.uint8)[:, None, None, None] * np.ones((2, 2, 3), np.uint8)


def test_every_start_that_fits_is_equally_likely():
    source = bf.sources.Arrays(video=np.stack([counting(10)] * 800))
    (batch,) = bf.Loader(source, RandomWindow(3, 3), batch_size=800)
    numbers = batch["video"][:, :, 0, 0, 0]
    assert np.array_equal(numbers, batch["frame_index"])
    assert np.array_equal(numbers, numbers[:, :1] + [0, 3, 6])
    assert np.bincount(numbers[:, 0]) == pytest.approx([200] * 4, abs=45)


@pytest.mark.parametrize(
    ("op", "numbers"),
    [
        (Window(3), [3, 4, 5]),
        (Window(3, 2, position=0), [0, 2, 4]),
        (Window(3, 2, position=1), [4, 6, 8]),
        (Window(stride=3), [0, 3, 6]),
        (RandomWindow(), list(range(9))),
        (RandomWindow(4, 5), [0, 5, 8, 8]),
        (RandomWindow(4, 5, pad="loop"), [0, 5, 1, 6]),
    ],
)
def test_windows(op, numbers):
    assert bf.apply(op, {"video": counting(9)})["video"][:, 0, 0, 0].tolist() == numbers


def test_misuse_is_explained():
    sample = {"video": counting(4)}
    for late in ([lambda s: s, Window(2)], ops.Views({"a": [Window(2)]})):
        with pytest.raises(ValueError, match=r"Window: .* before functions and Views"):
            bf.apply(late, sample)
    with pytest.raises(ValueError, match="no video or flow"):
        bf.apply(Window(2), counting(1)[0])
    with pytest.raises(bf.SampleError, match="it has 0 frames"):
        bf.apply(Window(2), {"video": counting(0)})
    for arguments in ({"frames": 0}, {"stride": 0}, {"pad": "zeros"}, {"position": 2}):
        with pytest.raises(ValueError, match=next(iter(arguments))):
            Window(**arguments)


def test_a_flip_negates_flow_and_a_resize_scales_it():
    flow = np.random.default_rng(0).normal(size=(2, 4, 6, 2)).astype(np.float32)
    for op, expected in (
        (ops.RandomHorizontalFlip(1), flow[:, :, ::-1] * [-1, 1]),
        (ops.RandomVerticalFlip(1), flow[:, ::-1] * [1, -1]),
        (ops.Resize((8, 18), "nearest"), flow.repeat(2, 1).repeat(3, 2) * [3, 2]),
        (ops.QuarterTurn(), np.rot90(flow, axes=(1, 2))[..., ::-1] * [1, -1]),
    ):
        np.testing.assert_allclose(bf.apply(op, {"flow": flow})["flow"], expected, atol=1e-5)


@pytest.mark.parametrize("recipe", [video_train, video_eval])
def test_flow_still_describes_the_video_after_a_recipe(recipe):
    """A ramp moves by (3, -2) each frame, so its change in time is minus flow times its slope."""
    t, y, x = np.mgrid[:6, :60, :80].astype(np.float32)
    video = np.stack([x - 3 * t, y + 2 * t, t], axis=-1)
    sample = {"video": video, "flow": np.broadcast_to(np.float32([3, -2]), (6, 60, 80, 2))}
    signs = set()
    for seed in range(8):
        result = bf.apply(recipe(32, frames=4), sample, seed)
        video, flow = result["video"][:, 4:-4, 4:-4], result["flow"]
        assert (result["video"].shape, flow.shape) == ((4, 32, 32, 3), (4, 32, 32, 2))
        slope = [np.diff(video[..., 0], axis=2).mean(), np.diff(video[..., 1], axis=1).mean()]
        assert flow.mean(axis=(0, 1, 2)) * slope == pytest.approx([3, -2], rel=0.01)
        signs.add(np.sign(flow[0, 0, 0, 0]))
    assert signs == ({-1, 1} if recipe is video_train else {1})


def test_one_draw_serves_a_clip_and_normalize_may_follow():
    still = {"video": moving(1).repeat(5, axis=0)}
    recipe = [*video_train((24, 32), frames=3), ops.ColorJitter(0.4, 0.4), ops.Normalize()]
    clip = bf.apply(recipe, still)["video"]
    assert clip.shape == (3, 3, 24, 32) and (clip == clip[0]).all()


@pytest.mark.parametrize("recipe", [video_train, bf.recipes.faster_rcnn_train])
def test_flip_is_a_probability_in_every_recipe(recipe):
    assert ops.RandomHorizontalFlip(0.5) in recipe()
    assert ops.RandomHorizontalFlip(0.25) in recipe(flip=0.25)
    with pytest.raises(TypeError, match="flip is a probability"):
        recipe(flip=True)
