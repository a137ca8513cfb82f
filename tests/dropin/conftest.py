import numpy as np
import pytest
from PIL import Image
from support.images import scenery


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Eleven photos of different sizes in three classes, large enough to be worth deferring."""
    root = tmp_path_factory.mktemp("classes")
    for number in range(11):
        (root / "abc"[number % 3]).mkdir(exist_ok=True)
        pixels = np.asarray(scenery(170 + number, 200 - 2 * number, number))
        Image.fromarray(pixels).save(root / "abc"[number % 3] / f"{number:02}.jpg")
    return root
