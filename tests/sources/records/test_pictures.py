"""Which way up the pictures in records come, and what their masks mean."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.images import encode, scenery
from support.records import image_record, put, recordio_frame, tar_bytes, write_examples

import batchfeed as bf
from batchfeed.sources import RecordIO, Tar, TFRecord
from batchfeed.sources.records.layouts import CORNERS
from batchfeed.writers import write_shards

FORMATS = ["tfrecord", "tar"]


def photo(orientation=6):
    """The file of a photo that is stored 16 high and 32 wide, and Pillow's two views of it."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = Image.open(io.BytesIO(data := encode(scenery(16, 32), exif=exif)))
    return data, np.asarray(image), np.asarray(ImageOps.exif_transpose(image))


PHOTO, STORED, UPRIGHT = photo()


def images(source):
    """Each image, which must be the same alone, beside the other fields, and in `sizes`."""
    alone = [batch[0][0] for batch in bf.Loader(source, keys=("image",))]
    assert all(map(np.array_equal, alone, (batch["image"][0] for batch in bf.Loader(source))))
    assert source.sizes.tolist() == [list(image.shape[:2]) for image in alone]
    return [image.tolist() for image in alone]


def test_a_stated_size_decides(tmp_path):
    sizes = [{}, {"image/height": 32, "image/width": 16}, {"image/height": 16, "image/width": 32}]
    corners = dict(zip(CORNERS, (0.0, 0.0, 0.5, 0.25), strict=True))
    path = write_examples(tmp_path / "a", [{"image/encoded": PHOTO} | corners | s for s in sizes])
    headers = [[2, 5], [4, 5, 16, 32], [4, 5, 32, 16]]
    records = [image_record([*header, 1, 0, 0, 0.5, 0.25], PHOTO) for header in headers]
    rec = put(tmp_path / "a.rec", b"".join(map(recordio_frame, records)))
    for kind, file in ((TFRecord, path), (RecordIO, rec)):
        assert images(kind(file)) == [UPRIGHT.tolist(), UPRIGHT.tolist(), STORED.tolist()]
        boxes = bf.Loader(kind(file), batch_size=3, keys=("boxes",)).peek()[0]
        assert boxes[:, 0].tolist() == [[0, 0, 8, 8], [0, 0, 8, 8], [0, 0, 16, 4]]
        assert images(kind(file, exif=False)) == [STORED.tolist()] * 3


def with_masks(folder, format, masks, image=PHOTO, **options):
    files = [encode(mask, "PNG") for mask in masks]
    if format == "tar":
        members = {}
        for number, file in enumerate(files):
            members |= {f"{number}.jpg": image, f"{number}.mask.png": file}
        return Tar(put(folder / "a.tar", tar_bytes(members)), **options)
    records = [{"image/encoded": image, "image/segmentation/class/encoded": f} for f in files]
    return TFRecord(write_examples(folder / "a.tfrecord", records), **options)


@pytest.mark.parametrize("format", FORMATS)
def test_the_size_of_a_mask_decides(tmp_path, format):
    masks = [np.ones((16, 32), np.uint8), np.ones((32, 16), np.uint8)]
    assert images(with_masks(tmp_path, format, masks)) == [STORED.tolist(), UPRIGHT.tolist()]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("first", [True, False])
def test_written_shards_show_each_photo_as_its_source_did(tmp_path, format, first):
    flipped, stored, _ = photo(3)
    files = [bf.Encoded(PHOTO, exif=first), bf.Encoded(PHOTO, exif=not first)]
    files += [bf.Encoded(flipped, exif=False)]
    write_shards([{"image": file} for file in files], tmp_path, format)
    source = bf.open(tmp_path)
    wanted = [UPRIGHT, STORED] if first else [STORED, UPRIGHT]
    assert images(source) == [image.tolist() for image in (*wanted, stored)]
    assert [source[index]["image"].data for index in (0, 1)] == [PHOTO, PHOTO]


@pytest.mark.parametrize("format", FORMATS)
def test_the_depth_of_a_set_is_found_and_survives_writing(tmp_path, format):
    files = [encode(np.full((4, 4), level, np.uint16), "PNG") for level in (4095, 160)]
    path = write_examples(tmp_path / "a", [{"image/encoded": file} for file in files])
    assert [np.asarray(sample["image"]).max() for sample in TFRecord(path)] == [255, 10]
    write_shards(bf.sources.Subset(TFRecord(path), [1]), tmp_path / "dark", format)
    image = bf.open(tmp_path / "dark")[0]["image"]
    assert (image.data, np.asarray(image).max()) == (files[1], 10)


def classes_in(source):
    return [np.unique(batch["mask"]).tolist() for batch in bf.Loader(source)]


def halves(first, second):
    return np.repeat(np.uint8([first, second]), 256).reshape(32, 16)


@pytest.mark.parametrize("format", FORMATS)
def test_what_255_means_is_decided_for_the_set_and_survives_writing(tmp_path, format):
    two = [halves(0, 255), halves(0, 0)]
    assert classes_in(with_masks(tmp_path, format, two, binary=False)) == [[0, 255], [0]]
    source = with_masks(tmp_path, format, two)
    write_shards(source, tmp_path / "two", format)
    assert classes_in(source) == classes_in(bf.open(tmp_path / "two")) == [[0, 1], [0]]

    source = with_masks(tmp_path, format, [*two, halves(3, 255)])
    assert classes_in(source) == [[0, 255], [0], [3, 255]]
    write_shards(bf.sources.Subset(source, [0, 1]), tmp_path / "part", format)
    assert classes_in(bf.open(tmp_path / "part")) == [[0, 255], [0]]


def test_the_masks_of_objects_are_zeros_and_ones(tmp_path):
    record = {"image/encoded": PHOTO, "image/object/mask": encode(halves(0, 255).T.copy(), "PNG")}
    (sample,) = TFRecord(write_examples(tmp_path / "a", [record | dict.fromkeys(CORNERS, 0.5)]))
    assert np.array_equal(sample["masks"], [halves(0, 1).T])
    assert np.array_equal(sample["image"], STORED)


def test_masks_that_cannot_hold_classes_name_their_shard(tmp_path):
    path = put(tmp_path / "a.tar", tar_bytes({"0.jpg": PHOTO, "0.mask.jpg": PHOTO}))
    with pytest.raises(bf.FormatError, match=r"a\.tar: the masks are JPEGs.*binary="):
        Tar(path)


@pytest.mark.parametrize(("name", "kinds"), [("depth", None), ("z", {"image.z": "target"})])
def test_a_further_picture_is_decoded_by_its_kind(tmp_path, name, kinds):
    depth, classes = np.full((32, 16), 40_000, np.uint16), halves(0, 3)
    members = {"0.jpg": PHOTO, "0.gt.png": encode(UPRIGHT, "PNG")}
    members |= {f"0.{name}.png": encode(depth, "PNG"), "0.label.png": encode(classes, "PNG")}
    batch = bf.Loader(Tar(put(tmp_path / "a.tar", tar_bytes(members))), kinds=kinds).peek()
    assert np.array_equal(np.squeeze(batch[f"image.{name}"]), depth)
    assert np.array_equal(batch["image.label"][0], classes)
    assert np.array_equal(batch["image.gt"][0], UPRIGHT)
