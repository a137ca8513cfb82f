"""Small data sets, which are held in memory and served a whole batch at a time."""

from batchfeed.sources.look import Opener
from batchfeed.sources.small.mnist import MNIST, FashionMNIST
from batchfeed.sources.small.omniglot import Omniglot
from batchfeed.sources.small.opening import open_small
from batchfeed.sources.small.usps import USPS

OPENERS: tuple[Opener, ...] = (open_small,)

__all__ = ["MNIST", "USPS", "FashionMNIST", "Omniglot"]
