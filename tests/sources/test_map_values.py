"""Values of masks and maps that must not pass for what they are not."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import batchfeed as bf
from batchfeed.sources import Pairs

BLACK, RED, GREEN = (0, 0, 0), (255, 0, 0), (0, 255, 0)
ROWS = (np.arange(16, dtype=np.uint8) % 3).repeat(16).reshape(16, 16)


@pytest.fixture
def folders(tmp_path):
    for name in ("images", "maps"):
        (tmp_path / name).mkdir()
    Image.new("RGB", (16, 16)).save(tmp_path / "images/a.png")
    return tmp_path / "images", tmp_path / "maps"


def first_classes(*arguments, **options):
    return bf.Loader(Pairs(*arguments, **options)).peek()["mask"][0, :3, 0].tolist()


def test_the_numbers_in_a_palette_count(folders):
    Image.fromarray(np.uint8([BLACK, RED, GREEN])[ROWS]).save(folders[1] / "a.png")
    assert first_classes(*folders, palette={0: BLACK, 2: RED, 1: GREEN}) == [0, 2, 1]
    with pytest.raises(ValueError, match="remap"):
        Pairs(*folders, palette={0: BLACK, 255: RED, 1: GREEN})


def test_a_stray_colour_in_an_indexed_file_is_an_error(folders):
    mask = Image.fromarray(ROWS)
    mask.putpalette([*BLACK, *RED, *GREEN])
    mask.save(folders[1] / "a.png")
    assert first_classes(*folders, palette=[BLACK, GREEN, RED]) == [0, 2, 1]
    with pytest.raises(bf.Error, match=r"a\.png"):
        first_classes(*folders, palette=[BLACK, (0, 254, 0), RED])


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(
    ("dtype", "nothing"), [("f4", "-9999"), ("i2", "-32768"), ("f4", "-3.4028234663852886e+38")]
)
def test_no_data_in_a_geotiff_is_a_hole(folders, dtype, nothing, tiled):
    heights = np.full((16, 16), 500, dtype)
    heights[:, :7] = float(nothing)
    tifffile.imwrite(folders[1] / "a.tif", heights, extratags=[(42113, "s", 0, nothing)])
    source = Pairs(folders[0], depth=folders[1])
    source = bf.sources.Tiles(source, 8) if tiled else source
    depth = np.nan_to_num(bf.Loader(source, [bf.ops.Resize(24)]).peek()["depth"])
    assert set(depth.round(2).ravel().tolist()) == {0, 500}
