import numpy as np
import pytest
from PIL import Image

import batchfeed as bf

SCREEN = (
    np.random.default_rng(0).integers(0, 256, (18, 32, 3), np.uint8).repeat(16, 0).repeat(16, 1)
)


def test_frames_agree_with_pillow():
    expected = np.asarray(Image.fromarray(SCREEN).resize((80, 80), Image.BILINEAR).convert("L"))
    frame = bf.apply(bf.replay.frame_ops(), SCREEN)
    assert (frame.shape, frame.dtype) == ((80, 80, 1), np.uint8)
    np.testing.assert_allclose(frame[..., 0], expected.astype(int), atol=2)


def test_a_screen_indexed_by_x_and_y_comes_out_upright():
    frame = bf.apply(bf.replay.frame_ops((40, 60), transpose=True), SCREEN.swapaxes(0, 1))
    expected = np.asarray(Image.fromarray(SCREEN).resize((60, 40), Image.BILINEAR).convert("L"))
    np.testing.assert_allclose(frame[..., 0], expected.astype(int), atol=2)


def test_the_stack_runs_from_old_to_new_and_forgets_past_episodes():
    stack, frames = bf.replay.FrameStack(3), np.arange(6, dtype=np.uint8).reshape(6, 1, 1)
    states = [*map(stack.push, frames[:4]), stack.reset(frames[4])]
    states[-1][:] += 100  # the caller's own
    states.append(stack.push(frames[5]))
    expected = [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [104, 104, 104], [4, 4, 5]]
    assert [state[:, 0, 0].tolist() for state in states] == expected
    with pytest.raises(ValueError, match="earlier ones"):
        stack.push(SCREEN)
