import pickle
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.streams import frozen

import batchfeed as bf
from batchfeed.replay import Buffer, FrameStack


def frame(number, shape=(2, 3)):
    return np.full(shape, number, np.uint8)


def transitions(batch):
    """Each row as (state's frame numbers, next state's, action, reward, terminated)."""
    states = [map(tuple, batch[name][:, :, 0, 0].tolist()) for name in ("state", "next_state")]
    rest = [batch[name].tolist() for name in ("action", "reward", "terminated")]
    return list(zip(*states, *rest, strict=True))


def everything(buffer):
    return set(transitions(buffer.sample(400, np.random.default_rng(0)))) if buffer.ready else set()


def test_by_hand():
    buffer = Buffer(10, stack=3)
    for number, end in enumerate([None, None, "over", None, "cut", None, None], 1):
        buffer.add(frame(number), number, number / 2, end == "over", end == "cut")
    assert (len(buffer), buffer.ready) == (7, 5)
    assert everything(buffer) == {
        ((1, 1, 1), (1, 1, 2), 1, 0.5, False),
        ((1, 1, 2), (1, 2, 3), 2, 1.0, False),
        ((1, 2, 3), (2, 3, 3), 3, 1.5, True),
        ((4, 4, 4), (4, 4, 5), 4, 2.0, False),
        ((6, 6, 6), (6, 6, 7), 6, 3.0, False),
    }


@pytest.mark.parametrize(("capacity", "stack"), [(2, 1), (5, 4), (9, 2), (16, 4)])
@pytest.mark.parametrize("seed", range(3))
def test_it_holds_what_a_list_of_whole_states_would(capacity, stack, seed):
    rng = np.random.default_rng(seed)
    buffer, episode, known, steps, number = Buffer(capacity, stack), [], [], [], 0

    def state(frames):
        return tuple((frames[:1] * stack + frames)[-stack:])

    for _ in range(120):
        end = rng.choice(["", "over", "both", "cut", "final", "restart"], p=[0.75] + [0.05] * 5)
        number += 1
        over, action = end in ("over", "both"), int(rng.integers(5))
        final = frame(number + 1) if end in ("final", "both") else None
        cut = end in ("both", "cut", "final")
        buffer.add(frame(number), action, number, over, cut, final_frame=final)
        episode.append(number)
        steps.append(number)
        known.append((state(episode), state([*episode, number + (not over)]), action, number, over))
        if end in ("cut", "restart"):
            known.pop()
        if end == "restart":
            buffer.end_episode()
        number += end == "final"
        episode = [] if end else episode
        held = range(number - capacity + 1, number + 1)
        expected = {one for one in known if all(n in held for n in one[0] + one[1])}
        assert everything(buffer) == expected
        assert (buffer.ready, len(buffer)) == (len(expected), sum(n in held for n in steps))


@pytest.mark.parametrize("useless", [0, 200])
def test_all_ready_transitions_are_equally_likely(useless):
    buffer, rng = Buffer(300), np.random.default_rng(0)
    for _ in range(useless):
        buffer.add(frame(0), 9, 0, False, truncated=True)
    for action in range(5):
        buffer.add(frame(1), action, 0, False)
    counts = Counter(a for _ in range(500) for a in buffer.sample(8, rng)["action"].tolist())
    assert sorted(counts) == [0, 1, 2, 3]
    assert all(abs(count - 1000) < 110 for count in counts.values())


@pytest.mark.parametrize(
    ("given", "stored"), [((6, 5), (6, 5)), ((6, 5, 1), (6, 5)), ((6, 5, 3), (6, 5, 3))]
)
def test_states_are_those_that_the_agent_saw(given, stored):
    rng = np.random.default_rng(0)
    buffer, stack, seen, screen = Buffer(50), FrameStack(), [], np.empty(given, np.uint8)
    for step in range(30):
        screen[:] = rng.integers(0, 256, given)  # games reuse their screens
        seen.append(stack.push(screen) if step % 7 else stack.reset(screen))
        buffer.add(screen, np.array([step]), np.float64(1), np.bool_(step % 7 == 6))
    batch = buffer.sample(99, rng)
    assert batch["state"].shape == (99, 4, *stored) and batch["next_state"].flags.c_contiguous
    assert [value.dtype for value in batch.values()] == ["u1", "u1", "i8", "f4", "?"]
    going = ~batch["terminated"]
    np.testing.assert_array_equal(batch["state"], np.array(seen)[batch["action"]])
    np.testing.assert_array_equal(
        batch["next_state"][going], np.array(seen)[batch["action"][going] + 1]
    )


def test_each_frame_is_stored_once():
    buffer = Buffer(100_000)
    buffer.add(frame(0, (80, 80)), 0, 0, False)
    assert 640e6 < buffer.nbytes < 645e6


def test_one_thread_fills_while_another_samples():
    buffer, rng = Buffer(12), np.random.default_rng(0)

    def fill():
        for step in range(6000):
            buffer.add(frame(step % 250, (64, 64)), step % 250, 0, step % 10 == 9)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            filling, batches = pool.submit(fill), 0
            while not filling.done() or not batches:
                if buffer.ready:
                    batch, batches = buffer.sample(8, rng), batches + 1
                    now = batch["action"][:, None]
                    numbers = np.clip(now + np.arange(-3, 2), now // 10 * 10, now // 10 * 10 + 9)
                    assert (batch["state"] == numbers[:, :4, None, None]).all()
                    assert (batch["next_state"] == numbers[:, 1:, None, None]).all()
            filling.result()
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("steps", [0, 5, 8, 19])
def test_a_copy_goes_on_like_the_original(tmp_path, steps):
    def fill(buffer, numbers):
        for n in numbers:
            buffer.add(frame(n), n, -n, n % 7 == 3, n % 11 == 1)
        return len(buffer), buffer.ready, frozen(buffer.sample(50, np.random.default_rng(0)))

    buffer = Buffer(8, stack=3)
    if steps:
        fill(buffer, range(steps))
    buffer.save(tmp_path / "replay")
    copies = [Buffer.load(tmp_path / "replay"), pickle.loads(pickle.dumps(buffer))]
    expected = fill(buffer, range(steps, steps + 3))
    assert [fill(copy, range(steps, steps + 3)) for copy in copies] == [expected] * 2


def test_version_1_still_loads():
    buffer = Buffer.load(Path(__file__).parents[1] / "recorded/saved/replay-1.npz")
    buffer.add(frame(6), 6, 6, False)
    assert everything(buffer) == {
        ((3, 3), (3, 4), 3, 3, False),
        ((3, 4), (4, 4), 4, 4, True),
        ((5, 5), (5, 6), 5, 5, False),
    }


def test_a_wrong_file_is_named(tmp_path):
    buffer = Buffer(8)
    buffer.add(frame(1, (80, 80)), 0, 0, True)
    buffer.save(path := tmp_path / "replay.npz")
    with pytest.raises(bf.FormatError, match=r"replay\.npz .* holds batchfeed replay buffer"):
        bf.generative.Preprocessor.load(path)
    good = path.read_bytes()
    for content in (good[:-99], good.replace(b"(1, 80, 80)", b"(1, 10, 80)")):
        path.write_bytes(content)
        with pytest.raises(bf.FormatError, match=r"replay\.npz"):
            Buffer.load(path)
    with pytest.raises(FileNotFoundError, match="No such folder"):
        buffer.save(tmp_path / "missing" / "replay.npz")


def test_a_refused_step_changes_nothing():
    buffer, rng = Buffer(8), np.random.default_rng(0)
    buffer.add(frame(1), 1, 1, False)
    good = {"frame": frame(2), "action": 0, "reward": 0, "terminated": False}
    for change, reason in [
        ({"frame": frame(2) / 255}, "must be uint8"),
        ({"frame": frame(2, (1, 3))}, r"is \(1, 3\), but earlier ones are \(2, 3\)"),
        ({"frame": frame(2, (6,))}, r"must be \(H, W\)"),
        ({"action": 0.5}, "action must be an integer"),
        ({"action": np.array([0, 1])}, "action must be an integer"),
        ({"reward": np.nan}, "reward must be finite"),
        ({"terminated": {}}, "terminated must be True or False"),
        ({"final_frame": frame(3)}, "terminated or truncated"),
        ({"final_frame": frame(3, (1, 1)), "truncated": True}, "earlier ones"),
    ]:
        with pytest.raises((TypeError, ValueError), match=reason):
            buffer.add(**good | change)
    with pytest.raises(ValueError, match="none of the 1 transitions is ready"):
        buffer.sample(1, rng)
    with pytest.raises(TypeError, match="default_rng"):
        buffer.sample(1, 0)
    with pytest.raises(ValueError, match="capacity must be at least 5"):
        Buffer(4)
