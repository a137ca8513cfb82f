import numpy as np
import pytest
from PIL import Image
from support.images import noise

from batchfeed.codecs.decoding import Decoding
from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.mask_files import MaskFiles


def read(root, names):
    images = ImageFiles(str(root), ["a.jpg"] * len(names), Decoding())
    indices, executor = np.arange(len(names)), Executor()
    columns = {"image": images.read(images.paths(indices), executor)}
    MaskFiles(ImageFiles(str(root), names, images.decoding)).add_to(columns, indices, executor)
    return columns["mask"]


def test_every_bad_row_is_refused_and_names_its_mask(tmp_path):
    Image.fromarray(noise(6, 8)).save(tmp_path / "a.jpg")
    for name, size in {"good.png": (8, 6), "wide.png": (9, 6), "turned.gif": (6, 8)}.items():
        Image.new("L", size, 3).save(tmp_path / name)
    (tmp_path / "text.png").write_text("not a picture")

    assert np.array_equal(read(tmp_path, ["good.png"])[0], np.full((6, 8), 3))
    with pytest.raises(RowFaults) as caught:
        read(tmp_path, ["wide.png", "good.png", "turned.gif"])
    assert {row: str(cause) for row, cause in caught.value.causes.items()} == {
        0: f"it is 8x6 pixels, but its mask {tmp_path}/wide.png is 9x6",
        2: f"it is 8x6 pixels, but its mask {tmp_path}/turned.gif is 6x8",
    }
    for name in ("text.png", "absent.png"):
        with pytest.raises(RowFaults) as caught:
            read(tmp_path, ["good.png", name])
        assert str(tmp_path / name) in str(caught.value.error(1, "a.jpg", 1))
