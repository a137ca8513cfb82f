"""torchvision's data sets and transforms, and Hugging Face data sets."""

import numpy as np
import pytest
from PIL import Image
from support.streams import frozen

import batchfeed as bf

pytestmark = pytest.mark.frameworks


@pytest.fixture
def vision():
    pytest.importorskip("torchvision.transforms.v2")
    return pytest.importorskip("torchvision")


def test_a_torchvision_data_set_gives_what_its_own_loader_gives(vision, photos):
    from torch.utils.data import DataLoader

    made = vision.transforms
    dataset = vision.datasets.ImageFolder(
        photos, made.Compose([made.Resize((20, 24)), made.ToTensor()])
    )
    ours = bf.Loader(dataset, batch_size=4, keys=("image", "label"), output="torch")
    for mine, theirs in zip(ours, DataLoader(dataset, 4), strict=True):
        assert mine[0].equal(theirs[0]) and mine[1].equal(theirs[1])
    with pytest.raises(bf.SampleError, match=r"\.jpg.*\(C, H, W\) tensor"):
        bf.Loader(dataset, [bf.ops.CenterCrop(3)]).peek()


@pytest.mark.parametrize("version", [1, 2])
def test_transforms_among_the_ops_do_what_they_do_in_a_data_set(vision, photos, version):
    made = vision.transforms if version == 1 else vision.transforms.v2
    chain = [made.Resize((20, 24)), made.PILToTensor(), made.RandomVerticalFlip(1.0)]
    dataset = vision.datasets.ImageFolder(photos, made.Compose(chain))
    expected = np.stack([image for image, _ in dataset])
    plain = vision.datasets.ImageFolder(photos)
    # Native ops round differently. In Apply, the transform runs as it is.
    for ops, levels in (
        (bf.ops.Apply(made.Compose(chain)), 0),
        (made.Compose(chain), 1),
        (chain, 1),
    ):
        images = bf.Loader(plain, ops, batch_size=21).peek()["image"]
        assert (images.shape, images.dtype) == (expected.shape, expected.dtype)
        assert np.abs(images - expected.astype(int)).mean() <= levels
    then = bf.Loader(plain, [*chain, bf.ops.RandomHorizontalFlip(1.0)], batch_size=21).peek()
    assert frozen(then["image"]) == frozen(images[..., ::-1].transpose(0, 2, 3, 1))


def test_random_transforms_follow_the_seed_and_leave_torch_s_own_alone(vision, photos):
    import torch

    v2 = vision.transforms.v2
    ops = [v2.RandomResizedCrop(16), v2.ColorJitter(0.4, 0.4), v2.RandAugment(), v2.ToImage()]
    ops += [v2.ToDtype(torch.float32, True), v2.GaussianNoise(), v2.RandomErasing(value="random")]
    before = torch.get_rng_state()
    inline, threads, other = (
        frozen(bf.Loader(bf.open(photos), ops, batch_size=7, workers=workers, seed=seed))
        for workers, seed in ((0, 0), (3, 0), (0, 1))
    )
    assert inline == threads != other
    assert torch.get_rng_state().equal(before)


def test_v2_moves_boxes_and_masks_and_v1_in_python_refuses_to_leave_them(vision):
    v2, mask = vision.transforms.v2, np.arange(100, dtype=np.uint8).reshape(10, 10)
    boxes = [[0, 0, 1, 1], [3, 4, 6, 7]]
    sample = {"image": mask[..., None], "mask": mask, "boxes": boxes, "labels": [5, 9]}
    batch = bf.Loader([sample], [v2.CenterCrop(6), v2.SanitizeBoundingBoxes()]).peek()
    assert (batch["boxes"].tolist(), batch["labels"].tolist()) == ([[[1, 2, 4, 5]]], [[9]])
    assert (
        batch["mask"][0].tolist() == batch["image"][0, ..., 0].tolist() == mask[2:8, 2:8].tolist()
    )
    with pytest.raises(bf.SampleError, match=r"Elastic.*cannot move \['mask', 'boxes'\]"):
        bf.Loader([sample], [vision.transforms.ElasticTransform()]).peek()


@pytest.fixture
def dataset(tmp_path):
    """Images by path and as bytes; one is grey, and one is to be turned."""
    datasets = pytest.importorskip("datasets")
    pixels = np.random.default_rng(0).integers(0, 256, (4, 12, 16, 3), np.uint8)
    turned = Image.Exif()
    turned[274] = 3
    paths = [tmp_path / name for name in ("0.png", "1.png", "2.jpg", "3.png")]
    for number, path in enumerate(paths):
        image = Image.fromarray(pixels[number, ..., 0] if number == 3 else pixels[number])
        image.save(path, **{"exif": turned} if number == 2 else {})
    images = [str(paths[0]), *({"bytes": path.read_bytes(), "path": None} for path in paths[1:])]
    features = {"image": datasets.Image(mode="RGB"), "label": datasets.ClassLabel(names=["a", "b"])}
    columns = {"image": images, "label": [0, 1, 1, 0]}
    return datasets.Dataset.from_dict(columns, datasets.Features(features)).select([3, 2, 1, 0])


@pytest.mark.parametrize("workers", [2, bf.Processes(1)])
def test_a_hugging_face_data_set_gives_its_own_pixels(dataset, workers):
    with bf.Loader(dataset, batch_size=4, workers=workers) as loader:
        batch = loader.peek()
    assert loader.source is dataset
    assert (
        np.abs(batch["image"] - np.stack([row["image"] for row in dataset], dtype=int)).max() <= 1
    )
    assert batch["label"].tolist() == [0, 1, 1, 0]


def test_hugging_face_classes_transforms_and_wrong_objects(dataset):
    import datasets

    subset = bf.sources.Subset(dataset, [1, 3])
    assert (subset.classes, subset.labels.tolist()) == (["a", "b"], [1, 0])
    assert isinstance(subset[0]["image"], bf.Encoded)
    widths = dataset.with_transform(lambda rows: {"width": [i.width for i in rows["image"]]})
    assert bf.Loader(widths, batch_size=2).peek()["width"].tolist() == [16, 16]
    with pytest.raises(TypeError, match=r"splits: \['train'\]"):
        bf.Loader(datasets.DatasetDict(train=dataset))
    with pytest.raises(TypeError, match="streaming"):
        bf.Loader(dataset.to_iterable_dataset())
