"""PyTorch's own DataLoader is the reference for ours. Import this only where torch is installed."""

from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from batchfeed.torch import DataLoader

LEVEL = 1 / 255


def fixed(*more):
    steps = [transforms.Resize(40), transforms.CenterCrop(32), transforms.ToTensor(), *more]
    return transforms.Compose(steps)


def random_crops():
    crop, flip = transforms.RandomResizedCrop(16), transforms.RandomHorizontalFlip()
    return transforms.Compose([crop, flip, transforms.ToTensor()])


class Photos(torch.utils.data.Dataset):
    """A user's own data set. `then` makes a sample of the transformed image and the index."""

    def __init__(self, folder, transform, then=lambda image, index: (image, index)):
        self.paths, self.transform, self.then = sorted(folder.glob("*/*")), transform, then

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.then(self.transform(Image.open(self.paths[index]).convert("RGB")), index)


def assert_alike(ours, theirs, level=0.0):
    """The same types, nesting, shapes and dtypes. Images may differ by a mean of `level`."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, (torch.Tensor, np.ndarray, Image.Image)):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        allowed = level * (255 if ours.dtype == np.uint8 else 1) * (ours.ndim > 1)
        assert not ours.size or np.abs(ours.astype(float) - theirs).mean() <= allowed
    elif isinstance(theirs, Mapping):
        assert list(ours) == list(theirs)
        assert_alike(list(ours.values()), list(theirs.values()), level)
    elif isinstance(theirs, (list, tuple)):
        assert len(ours) == len(theirs)
        for mine, other in zip(ours, theirs, strict=True):
            assert_alike(mine, other, level)
    else:
        assert ours == theirs


def epochs_of(loader, count=1, seed=0):
    torch.manual_seed(seed)
    return [batch for _ in range(count) for batch in loader]


def like_pytorch(dataset, *arguments, level=LEVEL, **options):
    """Check an epoch against PyTorch's, and return our loader."""
    ours = DataLoader(dataset, *arguments, **options)
    theirs = torch.utils.data.DataLoader(dataset, *arguments, **options)
    assert_alike(epochs_of(ours), epochs_of(theirs), level)
    return ours


def pillow_resizes(monkeypatch):
    """A list that grows whenever Pillow resizes, which it does not where a transform is native."""
    calls, resize = [], Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda *a, **k: calls.append(1) or resize(*a, **k))
    return calls
