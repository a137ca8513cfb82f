"""Each data set gives what it would give by itself, natively where it can."""

# ruff: noqa: E402
import collections
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.images import noise, scenery
from support.small import digits, write_mnist

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.frameworks

from support.dropin import (
    LEVEL,
    Photos,
    assert_alike,
    epochs_of,
    fixed,
    like_pytorch,
    pillow_resizes,
    random_crops,
)
from torch.utils import data
from torchvision import datasets, transforms, tv_tensors
from torchvision.transforms import v2

import batchfeed as bf
from batchfeed.torch import DataLoader


def assert_native(loader, monkeypatch, decodes=False):
    """Pillow neither resizes nor, if `decodes`, converts."""
    resizes = pillow_resizes(monkeypatch)
    if decodes:
        monkeypatch.delattr(Image.Image, "convert")
    assert list(loader) and not resizes


def test_folders_under_subset_split_and_concat(folder, monkeypatch):
    plain = datasets.ImageFolder(folder, fixed())
    other = datasets.ImageFolder(folder, fixed(transforms.Normalize(0.5, 1)), lambda n: n + 3)
    part, _ = data.random_split(plain + other, [15, 7])
    loader = like_pytorch(data.Subset(part, torch.arange(13)), 5, True)
    assert "ImageFolder, natively" in loader.explain()
    assert_native(loader, monkeypatch, decodes=True)


def test_odd_files_come_as_pillow_gives_them(tmp_path):
    (tmp_path / "a").mkdir()
    photo = Image.fromarray(scenery(50, 70))
    exif = Image.Exif()
    exif[274] = 6
    photo.save(tmp_path / "a/turned.jpg", exif=exif)
    photo.convert("CMYK").save(tmp_path / "a/inks.jpg")
    photo.convert("L").save(tmp_path / "a/grey.jpg")
    photo.convert("P").save(tmp_path / "a/keyed.png", transparency=0)
    photo.convert("P").save(tmp_path / "a/palette.png")
    photo.save(tmp_path / "a/misnamed.jpg", "PNG")
    photo.save(tmp_path / "a/photo.webp")
    Image.fromarray(noise(50, 70, 4)).save(tmp_path / "a/alpha.png")
    Image.fromarray(np.arange(3500, dtype=np.uint16).reshape(50, 70)).save(tmp_path / "a/deep.png")
    dataset = datasets.ImageFolder(tmp_path, transforms.PILToTensor())
    ((images, _),) = DataLoader(dataset, 9)
    assert_alike(list(images), [image for image, _ in dataset], LEVEL / 2)


def test_mnist_and_cifar(tmp_path, monkeypatch):
    (raw := tmp_path / "FashionMNIST/raw").mkdir(parents=True)
    for prefix in ("train", "t10k"):
        write_mnist(raw, *digits(10), prefix, suffix="")
    cifar = object.__new__(datasets.CIFAR100)  # its constructor wants the published checksums
    cifar.data, cifar.targets = np.stack([scenery(32, 32, n) for n in range(6)]), [*range(6)]
    cifar.transform, cifar.target_transform = fixed(), None
    both = datasets.FashionMNIST(tmp_path, True, fixed()), cifar
    for dataset in both:
        assert "so few tiny images" in like_pytorch(dataset, 2).explain()
    loaders = [like_pytorch(dataset, 16) for dataset in both]
    for loader in loaders:
        assert "no processes" in loader.explain()
        assert_native(loader, monkeypatch)


def odd_tensors(index):
    plain = torch.arange(6.0).reshape(2, 3) + index
    tagged = plain.clone()
    tagged.note = "mine"
    return {
        "plain": plain,
        "scalar": torch.tensor(index),
        "empty": torch.zeros(0, 4),
        "transposed": plain.T,
        "bfloat16": plain.bfloat16(),
        "sparse": plain.to_sparse(),
        "leaf": plain.clone().requires_grad_(),
        "boxes": tv_tensors.BoundingBoxes([[0, 0, 1, index]], format="XYXY", canvas_size=(9, 9)),
        "large": torch.full((100, 100), float(index)),
        "tagged": tagged,
    }


def test_tensors_of_every_kind_come_from_workers_as_pytorch_brings_them():
    dataset = [odd_tensors(index) for index in range(2)]
    batches = [kind(dataset, None, num_workers=1) for kind in (DataLoader, data.DataLoader)]
    for ours, theirs in zip(*batches, strict=True):
        assert list(ours) == list(theirs)
        for name, tensor in theirs.items():
            assert type(ours[name]) is type(tensor) and vars(ours[name]) == vars(tensor)
            assert ours[name].requires_grad == tensor.requires_grad
            torch.testing.assert_close(ours[name], tensor, rtol=0, atol=0, check_stride=True)
        ours["plain"].resize_(100)


def test_timm(folder, monkeypatch):
    timm = pytest.importorskip("timm.data")
    for prefetcher, collate in ((False, None), (True, timm.loader.fast_collate)):
        steps = timm.create_transform(32, use_prefetcher=prefetcher, mean=(0,) * 3, std=(1,) * 3)
        loader = like_pytorch(
            timm.ImageDataset(str(folder), transform=steps), 4, collate_fn=collate
        )
    assert_native(loader, monkeypatch, decodes=True)


STEPS = fixed()


def with_pixels(rows):
    rows["pixels"] = [STEPS(image.convert("RGB")) for image in rows["image"]]
    return rows


def test_hugging_face(folder, monkeypatch):
    library = pytest.importorskip("datasets")
    paths = sorted(folder.glob("*/*"))
    images = [{"path": None, "bytes": p.read_bytes()} for p in paths[:5]]
    images += [{"path": str(p), "bytes": None} for p in paths[5:]]
    features = library.Features({"image": library.Image(), "label": library.Value("int64")})
    rows = library.Dataset.from_dict({"image": images, "label": range(11)}, features).shuffle(1)
    steps = fixed()
    like_pytorch(rows.with_transform(lambda b: {"x": [*map(steps, b["image"])]}), 4, True)

    def collate(samples):
        return {
            name: data.default_collate([s[name] for s in samples]) for name in ("pixels", "label")
        }

    broken = {"image": [{"path": "x.jpg", "bytes": images[0]["bytes"][:1500]}], "label": [0]}
    with pytest.raises(bf.SampleError, match=r"x\.jpg \(sample 0\)"):
        list(DataLoader(library.Dataset.from_dict(broken, features).with_transform(with_pixels)))
    loader = like_pytorch(rows.with_transform(with_pixels), 4, collate_fn=collate)
    assert_native(loader, monkeypatch, decodes=True)


Pair = collections.namedtuple("Pair", "image index")


def changed_in_place(image, index):
    image[0] = index
    image += 1
    return image


@pytest.mark.parametrize(
    "then",
    [
        lambda image, index: {"a": [image, {"b": Pair(image, index)}], "name": f"n{index}"},
        lambda image, index: (1 - image / 2, image.shape[0], len(image), image[:, 3]),
        lambda image, index: torch.cat([image, image.flip(-1)]),
        lambda image, index: (isinstance(image, torch.Tensor), torch.is_tensor(image)),
        lambda image, index: np.asarray(image).transpose(1, 2, 0),
        lambda image, index: pickle.loads(pickle.dumps(image)),
        lambda image, index: image if index % 2 else image.clone(),
        lambda image, index: transforms.functional.rgb_to_grayscale(image),
        changed_in_place,
    ],
)
def test_an_own_dataset_may_do_anything_with_the_result(folder, then, monkeypatch):
    assert_native(like_pytorch(Photos(folder, fixed(), then), 4), monkeypatch)


class Preset:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, image):
        return [self.steps(image), self.steps(image)]


def test_a_transform_inside_a_users_class(folder, monkeypatch):
    like_pytorch(datasets.ImageFolder(folder, Preset(fixed())), 4)
    loader = DataLoader(datasets.ImageFolder(folder, Preset(random_crops())), 11)
    assert len(torch.cat(next(iter(loader))[0]).unique(dim=0)) == 22
    assert_native(loader, monkeypatch, decodes=True)


@pytest.mark.parametrize("kind", [datasets.ImageFolder, Photos])
@pytest.mark.parametrize("place", range(4))
def test_unknown_steps_run_in_their_place(folder, kind, place):
    steps = fixed()
    flip = transforms.Lambda(lambda image: transforms.functional.vflip(image))
    steps.transforms.insert(place, flip)
    assert "Lambda runs as it is" in like_pytorch(kind(folder, steps), 4).explain()


@pytest.mark.parametrize("transform", [None, transforms.Resize(20)])
def test_pillow_images_stay_pillow_images(folder, transform):
    like_pytorch(datasets.ImageFolder(folder, transform), 4, collate_fn=list)


class Caching(Photos):
    def __getitem__(self, index):
        self.calls += 1
        if index not in self.kept:
            self.kept[index] = super().__getitem__(index)
        return self.kept[index]


def test_the_users_objects_change_only_by_their_own_doing(folder):
    dataset = Caching(folder, steps := fixed())
    dataset.calls, dataset.kept = 0, {}
    before, loader = pickle.dumps(steps), DataLoader(dataset, 4)
    for images, _ in loader:
        assert dataset.transform is steps
        images.zero_()
    assert dataset.calls == 11 and pickle.dumps(steps) == before
    assert_alike(list(loader), list(data.DataLoader(Photos(folder, steps), 4)), LEVEL)


@pytest.mark.parametrize("kind", [datasets.ImageFolder, Photos])
def test_a_new_transform_counts_from_the_next_epoch(folder, kind):
    loader = DataLoader(kind(folder, fixed()), 4)
    list(loader)
    loader.dataset.transform = random_crops()
    assert next(iter(loader))[0].shape == (4, 3, 16, 16)


class MultiScale(Photos):
    """Sets a step's size now and then, through its `Compose` or through a name of its own."""

    def __getitem__(self, index):
        if index in (2, 5):
            (self.transform.transforms[1] if index == 2 else self.crop).size = (index + 9,) * 2
        return super().__getitem__(index)


def test_a_dataset_may_change_its_transform_between_samples(folder, monkeypatch):
    dataset = MultiScale(folder, fixed())
    dataset.crop = dataset.transform.transforms[1]
    resizes = pillow_resizes(monkeypatch)
    batches = list(DataLoader(dataset, 4, collate_fn=list))
    sides = [image.shape[-1] for batch in batches for image, _ in batch]
    assert sides == [32] * 2 + [11] * 3 + [14] * 6
    assert len(resizes) == 2 + 3  # Python does only the rest of the batch


def test_asking_what_a_transform_is_keeps_it_native(folder, monkeypatch):
    def then(call, image, mask):
        assert call and call != None and isinstance(call, transforms.Compose)  # noqa: E711
        return call(Image.fromarray(image))

    assert_native(DataLoader(Segments(folder, fixed(), then), 4), monkeypatch)


class Rewinding(Photos):
    def __getitem__(self, index):
        image, state = Image.open(self.paths[index]), torch.get_rng_state()
        first = self.transform(image)
        torch.set_rng_state(state)
        return first, self.transform(image)


def test_a_dataset_that_repeats_its_draws_for_a_mask_still_does(folder):
    loader = DataLoader(Rewinding(folder, random_crops()), 4)
    assert all(first.equal(second) for first, second in loader)
    assert "sets random generators" in loader.explain()


class Segments(Photos):
    def __getitem__(self, index):
        image = np.asarray(Image.open(self.paths[index]))
        return self.then(self.transform, image, (image[..., 0] // 64).astype(np.uint8))


@pytest.mark.parametrize("tensors", [False, True])
def test_albumentations_with_a_mask(folder, tensors, monkeypatch):
    library = pytest.importorskip("albumentations")
    steps = [library.HorizontalFlip(p=1), library.CenterCrop(64, 48), library.Normalize(0, 1)]
    steps = library.Compose(steps + [library.ToTensorV2()] * tensors)
    dataset = Segments(folder, steps, lambda call, image, mask: call(image=image, mask=mask))
    loader = like_pytorch(dataset, 4, level=1e-6)
    monkeypatch.delattr(library.Compose, "preprocess")
    assert len(list(loader)) == 3


def test_a_dataset_may_change_a_step_of_albumentations(folder):
    library = pytest.importorskip("albumentations")

    class Growing(Photos):
        def __getitem__(self, index):
            self.crop.height = index + 1
            return self.transform(image=noise(170, 170))["image"].shape[0]

    dataset = Growing(folder, library.Compose([library.CenterCrop(64, 48)]))
    (dataset.crop,) = dataset.transform.transforms
    assert torch.cat(list(DataLoader(dataset, 4))).tolist() == [*range(1, 12)]


def test_albumentations_in_python_follows_the_seed(folder):
    library = pytest.importorskip("albumentations")
    steps = library.Compose([library.CLAHE(p=0.5), library.RandomCrop(8, 8)])
    dataset = Segments(folder, steps, lambda call, image, mask: call(image=image)["image"])
    before, first = pickle.dumps(steps), epochs_of(DataLoader(dataset, 4))
    assert_alike(epochs_of(DataLoader(dataset, 4, num_workers=2)), first)
    assert not epochs_of(DataLoader(dataset, 4), seed=1)[0].equal(first[0])
    assert pickle.dumps(steps) == before


@pytest.mark.parametrize("collate", [None, list])
def test_version_2_with_a_mask(folder, collate):
    def then(call, image, mask):
        return call(Image.fromarray(image), tv_tensors.Mask(mask[None]))

    steps = [
        v2.RandomVerticalFlip(1),
        v2.CenterCrop(50),
        v2.ToImage(),
        v2.ToDtype(torch.float32, True),
    ]
    like_pytorch(Segments(folder, v2.Compose(steps), then), 4, level=1e-6, collate_fn=collate)


@pytest.fixture
def damaged(folder, tmp_path):
    root = Path(shutil.copytree(folder, tmp_path / "damaged"))
    (root / "a/03.jpg").write_bytes((folder / "a/03.jpg").read_bytes()[:1500])
    return root


@pytest.mark.parametrize("kind", [datasets.ImageFolder, Photos])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_bad_sample_is_named_and_the_loop_can_go_on(damaged, kind, workers):
    batches = iter(
        DataLoader(data.Subset(kind(damaged, fixed()), range(11)), 4, num_workers=workers)
    )
    with pytest.raises(bf.SampleError, match=r"a/03\.jpg \(sample 1\).*truncated") as caught:
        next(batches)
    assert isinstance(caught.value, OSError) and caught.value.key == str(damaged / "a/03.jpg")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert len(list(batches)) == 2


class Forgiving(datasets.ImageFolder):
    def __getitem__(self, index):
        try:
            return super().__getitem__(index)
        except OSError:
            return self[index + 1]


def test_a_dataset_may_handle_its_bad_files_itself(damaged):
    like_pytorch(Forgiving(damaged, fixed()), 4)


def test_boxes_and_their_labels(folder, monkeypatch):
    def then(call, image, mask):
        corners = [[1.0, 2, 9, 8], [70, 60, 110, 100]]
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=mask.shape)
        return call(Image.fromarray(image), {"boxes": boxes, "labels": torch.tensor([4, 7])})

    steps = [v2.CenterCrop(100), v2.Resize(50), v2.SanitizeBoundingBoxes(), v2.ToImage()]
    loader = like_pytorch(Segments(folder, v2.Compose(steps), then), 4, collate_fn=list)
    assert next(iter(loader))[0][1]["labels"].tolist() == [7]
    assert_native(loader, monkeypatch)
