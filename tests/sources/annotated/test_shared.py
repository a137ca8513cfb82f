"""What holds for all annotated sources."""

import pickle

import numpy as np
import pytest
from support.annotations import coco_content, coco_set, picture, voc_tree, voc_xml, write
from support.images import pillow
from support.streams import frozen

import batchfeed as bf
from batchfeed.sources import COCO, VOC
from batchfeed.sources.annotated import coco


def test_invalid_boxes_are_counted_and_reported(tmp_path):
    boxes = [(9, 1, 3, 9), (0, 1, 70, 9), (66, 1, 70, 9), (5, 5, 5, 5), (1, "nan", 9, 9)]
    root = voc_tree(tmp_path, {"a": voc_xml(), "b": voc_xml(*(("cat", *box) for box in boxes))})
    for _ in ("parsed", "cached"):
        with pytest.warns(bf.LoaderWarning) as caught:
            source = VOC(root)
        dropped, tiny = (str(warning.message) for warning in caught)
        assert dropped.startswith("3 of 5 boxes have no area")
        assert tiny.endswith(f"object 4 of {root}/Annotations/b.xml")
        assert source.report.dropped.tolist() == [[1, 0], [1, 2], [1, 4]]
        assert source.report.clipped.tolist() == [[1, 1]]
        assert source[1]["boxes"].tolist() == [[0, 0, 64, 9], [4, 4, 5, 5]]
        assert source[1]["difficult"].shape == (2,)


@pytest.mark.parametrize("upright", [False, True])
def test_pixels_sizes_and_boxes_share_one_frame(tmp_path, upright):
    height, width = (100, 40) if upright else (40, 100)
    root = voc_tree(tmp_path, {"a": voc_xml(("cat", 3, 4, 30, 35), height=height, width=width)})
    stored = pillow(picture(root / "JPEGImages/a.jpg", 40, 100, orientation=6))
    source = VOC(root, exif=upright)
    assert source.sizes.tolist() == [[height, width]]
    assert source[0]["boxes"].tolist() == [[2, 3, 30, 35]]
    np.testing.assert_allclose(source[0]["image"], np.rot90(stored, -upright), atol=2)
    message = rf"a\.jpg.* is {height}x{width} .*a\.xml is for {width}x{height}.*exif={upright}"
    with pytest.raises(bf.SampleError, match=message):
        list(bf.Loader(VOC(root, exif=not upright)))


def test_a_wrong_stated_size_can_be_overruled(tmp_path):
    root = voc_tree(tmp_path, {"a": voc_xml(("cat", 1, 1, 60, 40), height=30, width=30)})
    with pytest.raises(bf.SampleError, match=r"64x48 pixels, .* is for 30x30.*measure=True"):
        VOC(root)[0]
    source = VOC(root, measure=True, mode="gray")
    assert source[0]["boxes"].tolist() == [[0, 0, 60, 40]]
    assert np.shape(source[0]["image"]) == (48, 64, 1)
    with pytest.raises(bf.SampleError, match="max_pixels"):
        list(bf.Loader(VOC(root, max_pixels=1000)))


def test_a_missing_image_is_a_bad_sample(tmp_path):
    root = voc_tree(tmp_path, dict.fromkeys("abcdefgh", voc_xml(("cat", 1, 1, 9, 9))))
    (root / "JPEGImages/b.jpg").unlink()
    with pytest.warns(bf.LoaderWarning, match=r"1 of 8 images are missing.*b\.jpg, for .*b\.xml"):
        source = VOC(root)
    with pytest.raises(bf.SampleError, match=r"b\.jpg \(sample 1\): No such file.*b\.xml"):
        source[1]
    assert source.annotation(1)["boxes"].tolist() == [[0, 0, 9, 9]]
    assert source.sizes.tolist() == [[48, 64]] * 8
    (batch,) = bf.Loader(source, batch_size=8, on_error="replace")
    assert np.flatnonzero(~batch["valid"]).tolist() == [1]


@pytest.fixture
def instances(tmp_path):
    annotations = [
        {"image_id": 10 + i % 5 * 10, "bbox": [i, i, 20, 9], "segmentation": [[i, i, 40, 9, 9, 40]]}
        for i in range(17)
    ]
    return coco_set(tmp_path, coco_content(*annotations, images=6))


def test_one_stream_from_threads_copies_and_the_cache(instances, cache, monkeypatch):
    def stream(source, workers):
        ops = [bf.ops.RandomResizedCrop(24), bf.ops.RandomHorizontalFlip()]
        return frozen(bf.Loader(source, ops, batch_size=2, shuffle=True, epochs=3, workers=workers))

    before = sorted(instances[0].parent.rglob("*"))
    source = COCO(*instances, masks=True)
    expected = stream(source, 0)
    assert stream(pickle.loads(pickle.dumps(source)), 3) == expected
    monkeypatch.delattr(coco, "read_coco")
    assert stream(COCO(*instances, masks=True), 2) == expected
    assert sorted(instances[0].parent.rglob("*")) == before


def test_a_sample_belongs_to_its_caller(instances):
    source = COCO(*instances)
    source[0]["boxes"][:] = 0
    source.annotation(-6)["boxes"][:] = 0
    assert source[0]["boxes"][0].tolist() == [0, 0, 20, 9]
    with pytest.raises(IndexError):
        source.annotation(6)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "2 cats on a sofa in 1999"),
        ("a.json", {"caption": "cats"}),
        ("index.json", {"images": [{"path": "a.jpg"}]}),
        ("a.jpg.aux.xml", "<PAMDataset/>"),
        ("a.xml", "<metadata/>"),
        ("config.yaml", "names: [a]"),
    ],
)
def test_images_with_other_files_beside_them_stay_plain(tmp_path, name, content):
    picture(tmp_path / "a.jpg")
    write(tmp_path / name, content)
    assert type(bf.open(tmp_path)) is bf.sources.Images
