import math

import numpy as np
import pytest
from support.painted import painted_set, pixels_of

import batchfeed as bf
from batchfeed.collate import DETR, Torchvision, Ultralytics


def sample(height=64, width=96, **fields):
    return {"image": np.full((height, width, 3), 200, np.uint8), **fields}


def boxed(*boxes, **fields):
    return sample(boxes=np.reshape(boxes, (-1, 4)), labels=np.arange(len(boxes)) + 3, **fields)


def batch_of(data, collate, ops=None, **options):
    return bf.Loader(data, ops, batch_size=len(data), collate=collate, **options).peek()


def test_ultralytics_lays_the_objects_end_to_end():
    data = [
        boxed([0, 0, 48, 32], [1, 1, 9, 9], crowd=[False, True]),
        boxed(crowd=[], height=40),
        boxed([24, 16, 48, 64], crowd=[False]),
    ]
    batch = batch_of(data, Ultralytics())
    assert (batch["img"].shape, batch["img"].dtype) == ((3, 3, 64, 96), np.uint8)
    assert batch["img"][1, 0, 39:41, 0].tolist() == [200, 0]
    assert batch["batch_idx"].tolist() == [0, 2]
    assert batch["cls"].tolist() == [[3], [3]]
    assert batch["bboxes"].tolist() == [[0.25, 0.25, 0.5, 0.5], [0.375, 0.625, 0.25, 0.75]]
    assert {batch[name].dtype.name for name in ("batch_idx", "cls", "bboxes")} == {"float32"}


def test_ultralytics_can_undo_the_letterbox():
    data = [boxed([0, 0, 9, 9], key="a.jpg")]
    batch = batch_of(data, Ultralytics(), bf.recipes.yolo_eval(192))
    assert batch["img"][0, 0, 31:33, 0].tolist() == [114, 200]
    assert (batch["im_file"], batch["ori_shape"]) == (["a.jpg"], [(64, 96)])
    assert batch["ratio_pad"] == [((2, 2), (0, 32))]


def test_ultralytics_angles_are_those_of_the_long_side_and_clockwise():
    data = [sample(rotated_boxes=[[48, 32, 24, 16, 30], [48, 32, 16, 24, 30]], labels=[0, 1])]
    expected = [[0.5, 0.5, 0.25, 0.25, angle] for angle in (-math.pi / 6, math.pi / 3)]
    np.testing.assert_allclose(batch_of(data, Ultralytics("obb"))["bboxes"], expected, atol=1e-6)


def test_ultralytics_keypoints_and_classes():
    data = [boxed([0, 0, 48, 32], keypoints=[[[24, 32, 2]]]), boxed(keypoints=[])]
    assert batch_of(data, Ultralytics("pose"))["keypoints"].tolist() == [[[0.25, 0.5, 2]]]
    batch = batch_of([sample(50, 50, label=4)], Ultralytics("classify"))
    assert (batch["cls"].tolist(), batch["img"].shape) == ([4], (1, 3, 50, 50))
    assert batch["img"].max() == pytest.approx(200 / 255)


def test_smaller_objects_lie_on_top_of_an_overlap_mask():
    masks = np.zeros((2, 64, 96), bool)
    masks[0, 8:16, 8:16] = masks[1, :32, :48] = True
    data = [boxed([8, 8, 16, 16], [0, 0, 48, 32], masks=masks), boxed(masks=masks[:0])]
    batch = batch_of(data, Ultralytics("segment"))
    expected = np.zeros((2, 16, 24), np.uint8)
    expected[0, :8, :12], expected[0, 2:4, 2:4] = 1, 2
    np.testing.assert_array_equal(batch["masks"], expected)
    np.testing.assert_array_equal(batch["sem_masks"], np.array([0, 4, 3])[expected])
    assert batch["cls"].tolist() == [[4], [3]]
    apart = batch_of(data, Ultralytics("segment", mask_ratio=1, overlap_mask=False))
    np.testing.assert_array_equal(apart["masks"], masks)
    assert apart["cls"].tolist() == [[3], [4]]


def test_more_objects_than_a_byte_can_number():
    masks = np.eye(1024, dtype=bool)[:300].reshape(300, 32, 32)
    data = [boxed(*[[0, 0, 9, 9]] * 300, masks=masks, height=32, width=32)]
    assert batch_of(data, Ultralytics("segment", mask_ratio=1))["masks"].max() == 300


@pytest.mark.parametrize("overlap", [True, False])
def test_ultralytics_masks_lie_on_the_objects_of_their_rows(tmp_path, overlap):
    recipe = bf.recipes.yolo_train(128, degrees=30, hsv_h=0, hsv_s=0, hsv_v=0, fill=0)
    collate = Ultralytics("segment", mask_ratio=2, overlap_mask=overlap)
    batch = batch_of(bf.open(painted_set(tmp_path, "segment", 4)), collate, recipe)
    images, owners = batch["img"].transpose(0, 2, 3, 1), batch["batch_idx"].astype(int)
    hits = total = 0
    for place, (row, (label,)) in enumerate(zip(owners, batch["cls"], strict=True)):
        number = place - owners.searchsorted(row) + 1
        mask = batch["masks"][row] == number if overlap else batch["masks"][place] > 0
        mask = mask.repeat(2, axis=0).repeat(2, axis=1)
        hits, total = hits + (mask & pixels_of(images[row], label)).sum(), total + mask.sum()
    assert hits > 0.9 * total > 5000


def test_detr_boxes_are_fractions_of_each_images_own_size():
    data = [
        boxed([0, 0, 48, 32], image_id=7),
        boxed([10, 0, 20, 40], image_id=8, height=80, width=40),
    ]
    batch = batch_of(data, DETR())
    assert set(batch) == {"pixel_values", "pixel_mask", "labels"}
    assert batch["pixel_values"].shape == (2, 3, 80, 96)
    assert batch["pixel_values"][0, 0, 0, 0] == pytest.approx((200 / 255 - 0.485) / 0.229)
    np.testing.assert_array_equal(batch["pixel_mask"], batch["pixel_values"][:, 0] != 0)
    first, second = batch["labels"]
    assert first["boxes"].tolist() == [[0.25, 0.25, 0.5, 0.5]]
    assert second["boxes"].tolist() == [[0.375, 0.25, 0.25, 0.5]]
    assert (second["class_labels"].tolist(), second["image_id"]) == ([3], 8)
    assert second["size"].tolist() == second["orig_size"].tolist() == [80, 40]


@pytest.mark.parametrize("collate", [Ultralytics(), DETR()], ids=str)
def test_a_layout_is_also_a_plain_collate_function(collate):
    data = [boxed([0, 0, 48, 32]), boxed([1, 2, 20, 30], [3, 3, 9, 9], height=33)]
    ops = [bf.ops.Normalize()]
    ours, plain = batch_of(data, collate, ops), collate([bf.apply(ops, one) for one in data])
    for name in plain.keys() - {"labels"}:
        np.testing.assert_equal(plain[name], ours[name])
    for own, other in zip(plain.get("labels", ()), ours.get("labels", ()), strict=True):
        np.testing.assert_equal(own, {name: other[name] for name in own})


def test_torchvision_is_also_a_plain_collate_function():
    data = [boxed([0, 0, 48, 32], [1, 1, 9, 9], crowd=[0, 1]), boxed(crowd=[], height=33)]
    images, targets = Torchvision()([bf.apply(bf.ops.Normalize(), one) for one in data])
    assert [image.shape for image in images] == [(3, 64, 96), (3, 33, 96)]
    assert {name: value.tolist() for name, value in targets[0].items()} == {
        "boxes": [[0, 0, 48, 32]],
        "labels": [4],
        "crowd_boxes": [[1, 1, 9, 9]],
        "crowd_labels": [5],
    }
    assert {name: value.shape for name, value in targets[1].items()} == {
        "boxes": (0, 4),
        "labels": (0,),
    }


def only_target(collate, data, ops=None, **options):
    batch = batch_of(data, collate, ops, **options)
    return batch["labels"][0] if isinstance(collate, DETR) else batch[1][0]


@pytest.mark.parametrize("collate", [Torchvision(), DETR()], ids=str)
def test_a_crowd_is_set_aside_with_its_declared_fields_and_whatever_the_keys(collate):
    data = [boxed([0, 0, 48, 32], [1, 1, 9, 9], crowd=[True, False], track=[70, 80])]
    assert list(only_target(collate, data, kinds={"track": "object"})["track"]) == [80]
    assert len(only_target(collate, data, keys=("image", "boxes", "labels"))["boxes"]) == 1


@pytest.mark.parametrize("collate", [Torchvision(), DETR()], ids=str)
def test_boxes_are_not_scored_as_unmoved_after_a_function_has_resized_the_image(collate):
    def halved(sample):
        return sample | {"image": sample["image"][::2, ::2], "boxes": sample["boxes"] / 2}

    target = only_target(collate, [boxed([0, 0, 48, 32])], [halved])
    assert np.isnan(target["transform"]).all() and target["original_size"].tolist() == [64, 96]


def test_padding_rows_are_marked():
    data = [boxed([0, 0, 9, 9])] * 3
    *_, last = bf.Loader(data, batch_size=2, last_batch="pad", collate=Ultralytics())
    assert last["valid"].tolist() == [True, False]
    *_, last = bf.Loader(data, batch_size=2, last_batch="pad", collate=DETR())
    assert [bool(target["valid"]) for target in last["labels"]] == [True, False]


def test_what_does_not_fit_is_refused():
    with pytest.raises(ValueError, match=r"task='pose'.*needs \['keypoints'\]"):
        batch_of([boxed([0, 0, 9, 9])], Ultralytics("pose"))
    with pytest.raises(ValueError, match="plain boxes; remove ConvertBoxes"):
        batch_of([boxed()], DETR(), [bf.ops.ConvertBoxes()])
    with pytest.raises(bf.SampleError, match="'labels' must have a row for each"):
        batch_of([sample(boxes=[[0, 0, 9, 9]], labels=[1, 2])], DETR())
    with pytest.raises(TypeError, match="collate must be"):
        batch_of([boxed()], DETR)


@pytest.mark.frameworks
def test_hugging_faces_detr_takes_the_batch(tmp_path):
    transformers = pytest.importorskip("transformers")
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[1, 2, 3, 4]
    )
    sizes = {"d_model": 128, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "num_queries": 6}
    config = transformers.DetrConfig(
        backbone_config=backbone, encoder_layers=1, decoder_layers=1, num_labels=4, **sizes
    )
    source, recipe = bf.open(painted_set(tmp_path, "segment", 2)), bf.recipes.detr_train(64, crop=0)
    for model, masks in (
        (transformers.DetrForObjectDetection, False),
        (transformers.DetrForSegmentation, True),
    ):
        result = model(config)(**batch_of(source, DETR(masks), recipe, output="torch"))
        assert 0 < result.loss.item() < math.inf
        assert ("loss_mask" in result.loss_dict) == masks


@pytest.mark.frameworks
def test_torchvisions_mask_rcnn_takes_the_batch(tmp_path):
    torch, models = (
        pytest.importorskip("torch"),
        pytest.importorskip("torchvision.models.detection"),
    )
    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    model = models.MaskRCNN(
        backbone,
        5,
        min_size=96,
        rpn_anchor_generator=models.anchor_utils.AnchorGenerator(((32,),), ((1.0,),)),
        box_batch_size_per_image=4,
    )
    source = bf.open(painted_set(tmp_path, "segment", 2), task="segment")
    batch = batch_of(source, bf.collate.Torchvision(), bf.recipes.lsj_train(96), output="torch")
    losses = model(*batch)
    assert all(0 <= loss.item() < math.inf for loss in losses.values())
    assert losses["loss_mask"] > 0


def test_a_subclass_is_called_with_the_samples():
    class Counting(Torchvision):
        def __call__(self, samples):
            return [len(target["boxes"]) for target in super().__call__(samples)[1]]

    assert batch_of([boxed([1, 2, 9, 9]), boxed()], Counting()) == [1, 0]


def test_another_loaders_notes_reach_torchvision_as_they_are():
    given = {"image": np.zeros((3, 8, 8)), "boxes": [], "image_id": 7, "relations": []}
    _, (target,) = Torchvision()([given])
    assert target.keys() == {"boxes", "labels", "image_id"} and type(target["image_id"]) is int
