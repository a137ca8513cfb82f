"""The USPS digits."""

from __future__ import annotations

from batchfeed.formats.usps import read_usps
from batchfeed.sources.small.base import DIGITS, Content, SmallSet
from batchfeed.sources.small.catalogue import SPLITS, Catalogue, File, Form
from batchfeed.storage.listing import Path

_FORMS = {
    "hdf5": Form(dict.fromkeys(SPLITS, (File("usps.h5"),))),
    "text": Form(
        {split: (File(f"zip.{split}.gz", (f"zip.{split}",)),) for split in SPLITS},
        ("https://hastie.su.domains/ElemStatLearn/datasets",),
    ),
    "libsvm": Form(
        {
            "train": (File("usps.bz2", ("usps",), "ec16c51db3855ca6c91edd34d0e9b197"),),
            "test": (File("usps.t.bz2", ("usps.t",), "8ea070ee2aca1ac39742fdd1ef5ed118"),),
        },
        ("https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass",),
    ),
    "pickle": Form(
        dict.fromkeys(SPLITS, (File("usps_28x28.pkl", ("usps_28x28.pkl.gz",)),)),
        (
            "https://raw.githubusercontent.com/mingyuliutw/CoGAN/master/cogan_pytorch/data/uspssample",
        ),
    ),
}


class USPS(SmallSet):
    """Digits from envelopes: `image`, float32 (16, 16, 1) in 0..1, and `label`, the digit.

    Args:
        root: A folder with the files, or one file.
        split: "train" or "test".
        download: Whether to fetch the split if it is not there; by default in the LIBSVM form.
        form: "hdf5" (`usps.h5`), "text" (`zip.train.gz`), "libsvm" (`usps.bz2`) or "pickle"
            (`usps_28x28.pkl`, whose images are 28x28). By default the first of these that is
            there with both splits, or else with this one.
        mirror: The address of a folder to fetch the files from, in place of the usual one.
    """

    catalogue = Catalogue(_FORMS, ("", "USPS", "usps"))

    def __init__(
        self,
        root: Path,
        split: str = "train",
        download: bool = False,
        *,
        form: str | None = None,
        mirror: str | None = None,
    ) -> None:
        super().__init__(root, split, download, form, mirror)

    def _parse(self, paths: list[str]) -> Content:
        return Content(*read_usps(paths[0], self.split), DIGITS)
