"""Experience replay for deep Q-learning from pixels."""

from batchfeed.replay.buffer import Buffer
from batchfeed.replay.frames import FrameStack, frame_ops
from batchfeed.replay.values import epsilon_greedy, q_taken, q_targets

__all__ = ["Buffer", "FrameStack", "epsilon_greedy", "frame_ops", "q_taken", "q_targets"]
