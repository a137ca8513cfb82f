import numpy as np
import pytest

from batchfeed.replay import epsilon_greedy, q_taken, q_targets

REWARDS, ENDED = np.float32([1, -1, 0.5]), np.array([False, True, False])
NEXT_Q = np.float32([[0, 2, 1, -3], [np.nan, 9, 9, 9], [-4, -8, -6, -5]])


def test_targets():
    targets = q_targets(REWARDS, NEXT_Q, ENDED, discount=0.5)
    assert (targets.tolist(), targets.dtype) == ([2, -1, -1.5], np.float32)
    assert q_targets([[1], [2]], [[100], [100]], [0, 1]).tolist() == [100, 2]
    for arguments, reason in [
        ((REWARDS[:1], NEXT_Q, ENDED), r"rewards must be \(3,\)"),
        ((REWARDS, NEXT_Q[:, 0], ENDED), r"\(batch, actions\)"),
        ((REWARDS, NEXT_Q, False), "terminated must be"),
        ((REWARDS, NEXT_Q, ENDED, 99), "discount must be at most 1"),
    ]:
        with pytest.raises(ValueError, match=reason):
            q_targets(*arguments)


def test_taken_values():
    assert q_taken(NEXT_Q, [3, 1, 0]).tolist() == [-3, 9, -4]
    for action in (-1, 4):
        with pytest.raises(ValueError, match=f"action {action} is outside 0..3"):
            q_taken(NEXT_Q, [0, action, 0])
    with pytest.raises(TypeError, match="must be integers"):
        q_taken(NEXT_Q, REWARDS)


@pytest.mark.parametrize("epsilon", [0, 0.3, 1])
def test_epsilon_is_the_chance_of_a_random_action(epsilon):
    actions = epsilon_greedy(np.tile([0, 5, 1], (30000, 1)), epsilon, np.random.default_rng(0))
    expected = np.array([0, 1 - epsilon, 0]) + epsilon / 3
    np.testing.assert_allclose(
        np.bincount(actions, minlength=3) / 30000, expected, atol=epsilon / 40
    )


def test_one_row_gives_an_int():
    rng = np.random.default_rng(0)
    action = epsilon_greedy([1.0, 3.0, 3.0], 0, rng)
    assert (action, type(action)) == (1, int)
    with pytest.raises(ValueError, match="NaN"):
        epsilon_greedy(NEXT_Q, 0, rng)
    with pytest.raises(ValueError, match="epsilon must be at most 1"):
        epsilon_greedy([1.0], 10, rng)


@pytest.mark.frameworks
def test_only_the_action_taken_is_trained():
    torch = pytest.importorskip("torch")
    q, next_q = torch.zeros(3, 4, requires_grad=True), torch.tensor(NEXT_Q, requires_grad=True)
    targets = q_targets(np.float64(REWARDS), next_q, torch.tensor(ENDED), 0.5)
    assert (targets.dtype, targets.requires_grad) == (torch.float32, False)
    ((q_taken(q, np.array([3, 1, 0])) - targets).square() / 2).sum().backward()
    assert q.grad.tolist() == [[0, 0, 0, -2], [0, 1, 0, 0], [1.5, 0, 0, 0]]
    assert epsilon_greedy(next_q[0].bfloat16(), 0, np.random.default_rng(0)) == 1
