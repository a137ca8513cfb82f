"""The arithmetic of Q-learning, on NumPy arrays or torch tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.tensors import is_torch, library_of, to_numpy


def _table(name: str, q: Any) -> Any:
    q = q if is_torch(q) else np.asarray(q)
    if q.ndim != 2 or not q.shape[1]:
        raise ValueError(f"{name} must be (batch, actions), not {tuple(q.shape)}")
    return q


def _column(name: str, values: Any, q: Any) -> Any:
    """Check that there is one value for each row of `q`, and put them on its device."""
    values = library_of(q).as_tensor(values, device=q.device) if is_torch(q) else to_numpy(values)
    if tuple(values.shape) not in ((len(q),), (len(q), 1)):
        raise ValueError(f"{name} must be ({len(q)},), not {tuple(values.shape)}")
    return values.reshape(len(q))


def q_targets(rewards: Any, next_q: Any, terminated: Any, discount: float = 0.99) -> Any:
    """Each reward, plus the discounted best of `next_q` (B, actions) unless the episode terminated.

    The result is (B,): a tensor on the device of `next_q`, without gradient, if that is a tensor.
    """
    discount = checks.number("discount", discount, 0, 1)
    next_q = _table("next_q", next_q)
    rewards = _column("rewards", rewards, next_q)
    ended = _column("terminated", terminated, next_q) != 0
    xp = library_of(next_q)
    future = xp.where(ended, 0, discount * xp.amax(next_q, 1))
    if is_torch(future):
        wide = xp.promote_types(future.dtype, xp.float32)
        return (rewards.to(wide) + future).detach()
    return rewards + future


def q_taken(q: Any, actions: Any) -> Any:
    """The values (B,) of the actions taken. A loss on these leaves the other actions alone."""
    q = _table("q", q)
    actions = _column("actions", actions, q)
    if "int" not in str(actions.dtype):
        raise TypeError(f"actions must be integers, not {actions.dtype}")
    if len(unknown := actions[(actions < 0) | (actions >= q.shape[1])]):
        raise ValueError(f"action {int(unknown[0])} is outside 0..{q.shape[1] - 1}")
    if is_torch(q):
        return q.gather(1, actions.long()[:, None])[:, 0]
    return q[np.arange(len(q)), actions]


def epsilon_greedy(q: Any, epsilon: float, rng: np.random.Generator) -> Any:
    """Choose a random action with probability `epsilon`, and else the one with the largest `q`.

    `q` (actions,) gives an int, and (B, actions) an int64 array with a draw for each row.
    """
    epsilon = checks.number("epsilon", epsilon, 0, 1)
    check_generator(rng)
    values = to_numpy(q)
    rows = _table("q", values[None] if values.ndim == 1 else values)
    if np.isnan(rows).any():
        raise ValueError("q has NaN values, so no action is the best")
    explores = rng.random(len(rows)) < epsilon
    actions = np.where(explores, rng.integers(rows.shape[1], size=len(rows)), rows.argmax(axis=1))
    return int(actions[0]) if values.ndim == 1 else actions


def check_generator(rng: Any) -> None:
    # A seed is refused: passed on every call, it would give the same draw every time.
    if not isinstance(rng, np.random.Generator):
        raise TypeError(f"rng must be a generator, as np.random.default_rng(0) gives, not {rng!r}")
