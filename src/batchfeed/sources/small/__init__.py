"""Small data sets, which are held in memory and served a whole batch at a time."""

from batchfeed.sources.small.format import SmallSetFormat
from batchfeed.sources.small.mnist import MNIST, FashionMNIST
from batchfeed.sources.small.omniglot import Omniglot
from batchfeed.sources.small.usps import USPS

FORMATS = (SmallSetFormat(),)

__all__ = ["MNIST", "USPS", "FashionMNIST", "Omniglot"]
