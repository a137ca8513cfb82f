"""Which steps become native, what the others are given, and what a loader makes of them."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.converting import assert_alike, conversion_of
from support.images import scenery

import batchfeed as bf
from batchfeed.ops.conversion import Call

PIXELS = scenery(40, 50)
PHOTO = Image.fromarray(PIXELS)
frameworks = pytest.mark.frameworks


@pytest.fixture
def v1():
    return pytest.importorskip("torchvision.transforms")


@pytest.fixture
def made():
    return pytest.importorskip("albumentations")


def explained(ops):
    with bf.Loader([PIXELS], ops, batch_size=1) as loader:
        return loader.explain()


def test_no_library_is_imported():
    code = "import sys, batchfeed as bf; bf.ops.convert(abs); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "torchvision", "timm", "albumentations", "cv2"} & set(modules)


def test_a_function_gets_a_pillow_image():
    assert (
        bf.apply(bf.ops.convert(lambda image: image.rotate(180)), PIXELS) == PIXELS[::-1, ::-1]
    ).all()
    with pytest.raises(TypeError, match="takes a transform"):
        bf.ops.convert("rand-m9")


@frameworks
def test_the_classic_pipeline_is_three_ops(v1):
    steps = [
        v1.RandomResizedCrop(9),
        v1.RandomHorizontalFlip(),
        v1.ToTensor(),
        v1.Normalize(0.4, 2),
    ]
    assert bf.ops.convert(v1.Compose(steps)) == [
        bf.ops.RandomResizedCrop(9),
        bf.ops.RandomHorizontalFlip(),
        bf.ops.Normalize(0.4, 2),
    ]


@frameworks
def test_what_is_not_known_runs_as_it_is(v1):
    class Mine(v1.CenterCrop):
        def forward(self, image):
            return image.rotate(180)

    hooked, patched = v1.CenterCrop(30), v1.CenterCrop(30)
    hooked.register_forward_hook(lambda module, given, image: image.rotate(90))
    patched.forward = lambda image: image
    lanczos = v1.Resize(20, v1.InterpolationMode.LANCZOS)
    for step, reason in [
        (Mine(5), "Mine runs as it is: it is a subclass of CenterCrop"),
        (hooked, "it has a hook"),
        (patched, "a method of its own"),
        (v1.Lambda(np.array), "ToTensor runs as it is: only Lambda knows what it is given"),
        (lanczos, "interpolation='lanczos' has no native op"),
        (v1.RandomApply([lanczos], 1), "of Resize in it, interpolation"),
        (v1.Pad(-2), "the native op would not take it"),
    ]:
        transform = v1.Compose([v1.CenterCrop(36), step, v1.ToTensor()])
        assert reason in explained(transform)
        assert (bf.apply(transform, PIXELS) - transform(PHOTO).numpy()).max() < 1e-6


@frameworks
def test_native_ops_go_on_after_a_librarys_own_step(v1):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    transform = v2.Compose([v2.ToImage(), v2.JPEG((50, 50)), v2.CenterCrop(16)])
    reasons = [step.reason for step in conversion_of(transform, PHOTO)[1].steps]
    assert reasons == [None, "it has no native op", None]
    assert_alike(bf.apply(transform, PIXELS), transform(PHOTO).numpy(), levels=0)


@frameworks
def test_the_rest_may_give_anything(v1):
    transform = v1.Compose([v1.CenterCrop(30), v1.PILToTensor(), v1.FiveCrop(16)])
    call, conversion = conversion_of(transform, PHOTO)
    made = bf.apply(conversion.ops, call.sample)
    assert_alike(call.result(conversion, made), transform(PHOTO), levels=0)


@frameworks
def test_an_argument_that_is_not_known_is_not_ignored(made):
    assert "area_for_downscale='image'" in explained(made.Resize(9, 9, area_for_downscale="image"))
    assert "crop_border=True" in explained(made.Rotate(crop_border=True))
    assert "mask_interpolation=1" in explained(made.Compose([made.Rotate()], mask_interpolation=1))


@frameworks
def test_the_users_objects_stay_as_they_are(made):
    steps = [made.CenterCrop(20, 20), made.CLAHE(), made.Normalize()]
    transform = made.Compose(steps, made.BboxParams("coco", ["names"]), seed=3)
    before = pickle.dumps(transform)
    call, conversion = conversion_of(transform, image=PIXELS, bboxes=[[9, 9, 9, 9]], names=["a"])
    assert conversion.ops and call.sample["boxes"].tolist() == [pytest.approx([9, 9, 18, 18])]
    assert pickle.dumps(transform) == before


@frameworks
def test_layouts_among_other_ops(v1, made):
    def shape(*ops):
        return bf.apply(list(ops), PIXELS).shape

    assert shape(v1.CenterCrop(8)) == (8, 8, 3)
    assert shape(v1.CenterCrop(8), v1.ToTensor(), lambda sample: sample) == (3, 8, 8)
    assert shape(v1.ToTensor(), bf.ops.CenterCrop(8)) == (8, 8, 3)
    assert shape(v1.ToTensor(), bf.ops.Normalize()) == (3, 40, 50)
    assert shape(bf.ops.During(v1.Compose([v1.CenterCrop(8), v1.ToTensor()]))) == (3, 8, 8)
    assert shape(made.Normalize(), made.CenterCrop(8, 8)) == (8, 8, 3)
    assert shape(made.Normalize(), made.ToTensorV2()) == (3, 40, 50)
    assert shape(bf.ops.Normalize(layout="HWC"), made.CenterCrop(8, 8)) == (8, 8, 3)


@frameworks
def test_fields_follow_even_where_the_library_would_not_take_them(v1):
    sample = {"image": PIXELS, "mask": PIXELS[..., 0], "boxes": np.float32([[0, 0, 10, 5]])}
    result = bf.apply(v1.RandomHorizontalFlip(1), sample)
    assert (result["mask"] == PIXELS[:, ::-1, 0]).all()
    assert result["boxes"].tolist() == [[40, 0, 50, 5]]
    assert not len(bf.apply([v1.CenterCrop(9), v1.RandomRotation(5)], sample)["boxes"])


@frameworks
def test_errors_name_the_step(made):
    with pytest.raises(bf.SampleError, match=r"(?s)RandomCrop.*too small"):
        bf.apply(made.RandomCrop(99, 99), PIXELS)


@frameworks
def test_calls_that_ops_cannot_take(v1, made):
    flip = made.Compose([made.HorizontalFlip()], additional_targets={"second": "image"})
    assert Call.of(flip, (), {"image": PIXELS, "second": PIXELS}) is None
    assert Call.of(flip, (), {"image": PIXELS.astype(np.int16)}) is None
    assert Call.of(v1.ToTensor(), (PHOTO.convert("RGBA"),), {}) is None
    assert Call.of(v1.ToTensor(), (PHOTO, PHOTO), {}) is None
