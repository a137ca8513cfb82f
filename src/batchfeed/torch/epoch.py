"""One pass over the user's sampler, which can be played again up to any batch."""

from __future__ import annotations

import hashlib
import zlib
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from batchfeed.core.errors import StateError
from batchfeed.torch.randomness import OrderState, States, split_globals


class Job(NamedTuple):
    """One batch to be made. All its random draws follow from `seed`."""

    indices: Any  # whatever the sampler gave
    seed: int


def seed_of(*numbers: int) -> int:
    """A seed below 2**63."""
    digest = hashlib.blake2b(str(numbers).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


class Epoch:
    """Draws from the sampler as PyTorch does, so that a seed gives PyTorch's order.

    A sampler is the user's code, and has no position that could be saved. So an epoch notes the
    generators' states when the sampler opens and when it first draws. To resume is to set those,
    and to draw again what was drawn.

    Args:
        state: Gets and sets the generators.
        start: Gives the seed of the epoch's batches, and an iterator over the sampler.
    """

    def __init__(self, state: OrderState, start: Callable[[], tuple[int, Iterator[Any]]]) -> None:
        self._state = state
        self._opened = state.get()
        self.seed, self._items = start()
        self._begun: States | None = None
        self._ahead: deque[Job] = deque()  # drawn, but not delivered
        self._exhausted = False
        self._checksum = 0  # of all that was drawn
        self.delivered = 0

    @classmethod
    def resumed(
        cls,
        state: OrderState,
        start: Callable[[], tuple[int, Iterator[Any]]],
        saved: Mapping[str, Any],
        verify: bool,
    ) -> Epoch:
        """The epoch that `saved` describes. The global generators are left as they are."""
        present, _ = split_globals(state.get())
        try:
            state.set(saved["opened"])
            epoch = cls(state, start)
            state.set(saved["opened"] | saved["begun"])
            while epoch.delivered < saved["delivered"] and epoch._draw():
                epoch.deliver()
            while len(epoch._ahead) < saved["ahead"] and epoch._draw():
                pass
            if saved["exhausted"]:
                epoch._draw()
        finally:
            state.set(present)
        if epoch.delivered < saved["delivered"] or (
            verify and epoch._checksum != saved["checksum"]
        ):
            raise StateError(
                "cannot resume: the batches that were delivered do not come again. Either the "
                "sampler is another one, or its order depends on more than its epoch and its "
                "generators, or it shares a global generator with the training loop"
            )
        return epoch

    def _draw(self) -> bool:
        """Take one more batch from the sampler, if it has one."""
        if self._exhausted:
            return False
        if self._begun is None:
            self._begun = {k: v for k, v in self._state.get().items() if v != self._opened.get(k)}
        try:
            indices = next(self._items)
        except StopIteration:
            self._exhausted = True
            return False
        # With the indices in the seed, ranks that were seeded alike still draw differently.
        self._checksum = zlib.crc32(_as_bytes(indices), self._checksum)
        seed = seed_of(self.seed, self.delivered + len(self._ahead), self._checksum)
        self._ahead.append(Job(indices.copy() if type(indices) is list else indices, seed))
        return True

    def jobs(self) -> Iterator[Job]:
        """The batches that have not been delivered."""
        number = self.delivered
        while number - self.delivered < len(self._ahead) or self._draw():
            yield self._ahead[number - self.delivered]
            number += 1

    def deliver(self) -> Job:
        """Count the next batch as delivered."""
        self.delivered += 1
        return self._ahead.popleft()

    def close(self) -> None:
        """Let go of the iterator, and so of any workers behind it. The position is kept."""
        self._items = iter(())

    def saved(self, look_ahead: bool) -> dict[str, Any] | None:
        """The epoch's position, as `resumed` takes it, or None if the epoch is over.

        Without `look_ahead`, it is over only once a batch past the last has been asked for.
        """
        if look_ahead and not self._ahead:
            self._draw()
        if self._exhausted and not self._ahead:
            return None
        return {
            "opened": self._opened,
            "begun": self._begun or {},
            "delivered": self.delivered,
            "ahead": len(self._ahead),
            "exhausted": self._exhausted,
            "checksum": self._checksum,
        }


def _as_bytes(indices: Any) -> bytes:
    """Indices as bytes for a checksum. Those that are neither integers nor text are left out."""
    indices = indices.tolist() if getattr(indices, "ndim", 0) == 1 else indices
    items = indices if isinstance(indices, (list, tuple)) else [indices]
    try:
        return array("q", items).tobytes()
    except (TypeError, OverflowError):
        return "".join(item for item in items if isinstance(item, str)).encode(errors="replace")
