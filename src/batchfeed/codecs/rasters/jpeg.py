"""Windows of a large JPEG, from bands of its rows."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs import foreign
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.rasters.base import BAND_BYTES, Raster
from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array


def has_one_scan(data: bytes) -> bool:
    """Whether a JPEG can be decoded without holding the coefficients of all its pixels."""
    from PIL.JpegImagePlugin import JpegImageFile

    with foreign.as_format_error():
        image = JpegImageFile(file := io.BytesIO(data))
    scan = file.tell() - 8 - 2 * len(image.getbands())
    return data[scan : scan + 2] == b"\xff\xda" and "progressive" not in image.info


class JpegRaster(Raster):
    """A large JPEG, decoded in bands of rows. `pictures` holds the file, with its header read."""

    def __init__(self, path: str, decoding: Decoding, pictures: _native.Pictures) -> None:
        super().__init__(path, decoding)
        _, height, width, self._bands, _ = pictures.shapes()[0].tolist()
        rows = max(BAND_BYTES // (width * self._bands * 16), 1) * 16
        self.stored, self.segment = (height, width), (rows, width, rows * width * self._bands)
        self._pictures = pictures

    def decode(self, numbers: Sequence[int], executor: Executor) -> Sequence[Array]:
        (rows, width, _), bands = self.segment, []
        for top in (number * rows for number in numbers):
            shape = (min(rows, self.stored[0] - top), width, self._bands)
            crop = ("crop", np.array([[top, 0, *shape[:2], 0, 0]], np.float64), None)
            bands.append(band := np.empty(shape, np.uint8))
            outputs = [band[None, None]]
            for _, cause, _ in _native.render(executor.lane, self._pictures, [crop], outputs):
                raise FormatError(cause)
        return bands
