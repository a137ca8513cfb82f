"""Recipes: functions that return a plain list of ops, to be used as it is or edited."""

from batchfeed.recipes.digits import digits
from batchfeed.recipes.imagenet import IMAGENET_MEAN, IMAGENET_STD, imagenet_eval, imagenet_train

__all__ = ["IMAGENET_MEAN", "IMAGENET_STD", "digits", "imagenet_eval", "imagenet_train"]
