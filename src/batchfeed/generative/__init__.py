"""Preprocessing for variational autoencoders and flows."""

from batchfeed.generative.preprocessor import Preprocessor

__all__ = ["Preprocessor"]
