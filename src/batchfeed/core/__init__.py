"""The types that every layer shares: fields, columns, random draws, geometry and errors.

Three words recur throughout the package. A *step* is the work that makes one batch. A *row* is one
sample of a step. A *picture* is any field made of pixels: an image, a mask or a video.
"""
