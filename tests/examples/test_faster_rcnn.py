import re
from types import SimpleNamespace

import pytest
from support.annotations import voc_tree, voc_xml

import batchfeed as bf

pytestmark = pytest.mark.frameworks


@pytest.fixture
def example(example):
    pytest.importorskip("torchvision")
    return example("faster_rcnn")


@pytest.fixture
def devkit(tmp_path):
    cat, dog = ("cat", 5, 5, 40, 40), ("dog", 20, 10, 60, 45)
    annotations = {"a": voc_xml(cat, dog), "b": voc_xml(), "c": voc_xml(dog), "d": voc_xml(cat)}
    voc_tree(tmp_path / "VOC2012", annotations, train="a\nb\nc\n", val="a\nd\n")
    return tmp_path


def test_it_trains_and_scores(example, devkit, capsys):
    options = ["--steps", "2", "--short", "64", "--max-size", "96", "--device", "cpu"]
    result = example.main([str(devkit), *options])
    losses = re.findall(r"step \d: loss (\d+\.\d+)", capsys.readouterr().out)
    assert len(losses) == 2 and min(map(float, losses)) > 0
    assert 0 <= result.mean <= 1


def test_a_model_that_is_right_scores_one(example, devkit):
    import torch

    source = bf.sources.VOC(devkit, [(2012, "val")])
    samples = iter(source)

    class Oracle(torch.nn.Module):
        def forward(self, images):
            return [
                {
                    "boxes": torch.tensor(sample["boxes"]) * image.shape[1] / 48,
                    "labels": torch.tensor(sample["labels"]) + 1,
                    "scores": torch.ones(len(sample["labels"])),
                }
                for image, sample in zip(images, samples, strict=False)
            ]

    settings = SimpleNamespace(short=96, max_size=200, batch_size=2, year=2012, device="cpu")
    assert example.evaluate(Oracle(), source, settings).mean == 1
