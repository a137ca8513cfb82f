"""Small data sets, which are held in memory and served a whole batch at a time."""

from batchfeed.sources.small.cifar import CIFAR10, CIFAR100
from batchfeed.sources.small.format import SmallSetFormat
from batchfeed.sources.small.mnist import MNIST, FashionMNIST
from batchfeed.sources.small.omniglot import Omniglot
from batchfeed.sources.small.usps import USPS

FORMATS = (SmallSetFormat(MNIST, FashionMNIST, USPS, Omniglot),)
# These are asked before tar shards, which their archives resemble.
ARCHIVED = (SmallSetFormat(CIFAR10, CIFAR100),)

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "USPS", "FashionMNIST", "Omniglot"]
