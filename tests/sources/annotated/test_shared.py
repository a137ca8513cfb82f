"""What holds for all annotated sources."""

import pickle

import numpy as np
import pytest
from support.annotations import coco_content, coco_set, picture, voc_tree, voc_xml, write
from support.images import pillow
from support.streams import frozen

import batchfeed as bf
from batchfeed.sources import COCO, VOC, annotated
from batchfeed.sources.annotated import coco
from batchfeed.sources.listing import Listing


def test_invalid_boxes_are_counted_and_reported(tmp_path):
    boxes = [(9, 1, 3, 9), (0, 1, 70, 9), (66, 1, 70, 9), (5, 5, 5, 5), (1, "nan", 9, 9)]
    root = voc_tree(tmp_path, {"a": voc_xml(), "b": voc_xml(*(("cat", *box) for box in boxes))})
    for _ in ("parsed", "cached"):
        with pytest.raises(bf.FormatError, match=r"b\.xml: object 1 .*3 of 5 boxes.*skip_invalid"):
            VOC(root)
        source = VOC(root, skip_invalid=True)
        assert [fault.kind for fault in source.faults] == ["box"] * 3 + ["clipped", "tiny"]
        assert source.report.dropped.tolist() == [[1, 0], [1, 2], [1, 4]]
        assert source.report.clipped.tolist() == [[1, 1]]
        assert source[1]["boxes"].tolist() == [[0, 0, 64, 9], [4, 4, 5, 5]]
        assert source[1]["difficult"].shape == (2,)


def test_many_invalid_boxes_stop_it(tmp_path):
    as_position_and_size = [("cat", 30, 20, 10, 10)] * 11
    root = voc_tree(tmp_path, {"a": voc_xml(("cat", 1, 1, 9, 9), *as_position_and_size)})
    with pytest.raises(bf.FormatError, match=r"11 of 12 boxes .* skip_invalid=True") as caught:
        VOC(root)
    assert len(caught.value.faults) == 11
    assert VOC(root, skip_invalid=True)[0]["boxes"].tolist() == [[0, 0, 9, 9]]


def test_fractions_are_not_taken_for_pixels(tmp_path):
    content = coco_content({"bbox": [0.1, 0.2, 0.3, 0.4]}, {"bbox": [0.5, 0.5, 0.2, 0.2]})
    with pytest.raises(bf.FormatError, match="seem to be fractions"):
        COCO(*coco_set(tmp_path, content))


@pytest.mark.parametrize("options", [{}, {"exif": True}, {"measure": True}])
def test_the_stated_size_says_which_way_up_each_photo_was_labelled(tmp_path, options):
    sizes = {"stored": (40, 100), "unstated": (0, 0), "upright": (100, 40)}
    box = ("cat", 3, 4, 30, 35)
    root = voc_tree(tmp_path, {n: voc_xml(box, height=h, width=w) for n, (h, w) in sizes.items()})
    for name in sizes:
        stored = pillow(picture(root / f"JPEGImages/{name}.jpg", 40, 100, orientation=6))
    source = VOC(root, **options)
    assert source.sizes.tolist() == [[40, 100], [100, 40], [100, 40]]
    for batch, turns in zip(bf.Loader(source, batch_size=1), (0, -1, -1), strict=True):
        assert batch["boxes"].tolist() == [[[2, 3, 30, 35]]]
        np.testing.assert_allclose(batch["image"][0], np.rot90(stored, turns), atol=2)
    as_stored = VOC(root, exif=False)
    np.testing.assert_allclose(as_stored[1]["image"], stored, atol=2)
    with pytest.raises(bf.SampleError, match=r"is 100x40 .*upright\.xml is for 40x100.*exif=True"):
        as_stored[2]


@pytest.mark.parametrize("size", [(40, 100), (100, 40)])
def test_instance_masks_and_keypoints_share_their_photos_frame(tmp_path, size):
    annotation = {"segmentation": [[2, 4, 12, 4, 12, 9, 2, 9]], "keypoints": [5, 6, 2]}
    files = coco_set(tmp_path, coco_content(annotation, height=size[0], width=size[1]))
    picture(files[1] / "1.jpg", 40, 100, orientation=8)
    (batch,) = bf.Loader(COCO(*files, masks=True))
    assert batch["image"].shape[1:3] == batch["masks"].shape[2:] == size
    assert batch["masks"].sum() == batch["masks"][0, 0, 4:9, 2:12].sum() == 50
    assert batch["keypoints"].tolist() == [[[[5, 6, 2]]]]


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
def test_other_files_beside_images_are_not_taken_for_objects(tmp_path, name, content):
    picture(tmp_path / "a.jpg")
    write(tmp_path / name, content)
    assert not any(format.claim(Listing.at(tmp_path), {}) for format in annotated.FORMATS)
