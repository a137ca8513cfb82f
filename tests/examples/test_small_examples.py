"""The examples learn, even in runs much shorter than their defaults."""

import pytest
from PIL import Image
from support.small import fashion_folder, write_mnist

import batchfeed as bf

pytestmark = pytest.mark.frameworks


@pytest.fixture
def example(example):
    return lambda name, *arguments: example(name).main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def clothes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fashion")
    source = bf.sources.FashionMNIST(fashion_folder(), "test")
    for prefix, rows in (("train", slice(3000)), ("t10k", slice(3000, 3500))):
        write_mnist(folder, source.images[rows, ..., 0], source.labels[rows], prefix, suffix="")
    return folder


@pytest.mark.parametrize("mode", ["binarize", "center", "logit"])
def test_the_vae_beats_independent_pixels(example, clothes, mode):
    bounds = example("vae", clothes, "--mode", mode, "--epochs", 2)
    assert bounds[-1] > bounds[0] + 70
    assert Image.open("vae.png").size == (224, 224)


def test_the_gan_nears_the_data(example, clothes):
    distances = example("wgan_gp", clothes, "--steps", 100)
    assert distances[-1] < distances[0] / 2
    assert Image.open("wgan_gp.png").size == (224, 224)


def test_the_dqn_catches_the_ball(example):
    caught = example("dqn", "train", "--cells", 5, "--steps", 1200)
    assert caught >= 0.8  # standing still catches 0.4
    assert example("dqn", "play", "--cells", 5) == caught
