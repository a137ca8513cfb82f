import json

import numpy as np
import pytest
from PIL import Image
from support.commands import complaint
from support.small import digits, fashion_folder, write_mnist
from support.videos import moving, sequential, write_video

from batchfeed.cli import main


def stats(capsys, *arguments):
    assert main(["stats", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def assert_describes(report, images, white):
    pixels = np.concatenate([np.atleast_3d(i).reshape(i.shape[0] * i.shape[1], -1) for i in images])
    assert (report["images"], report["pixels"]) == (len(images), len(pixels))
    np.testing.assert_allclose(report["mean"], (pixels / np.float64(white)).mean(0), rtol=1e-9)
    np.testing.assert_allclose(report["std"], (pixels / np.float64(white)).std(0), rtol=1e-9)


def test_every_pixel_counts_alike(tmp_path, capsys):
    rng = np.random.default_rng(0)
    sizes = {40: (400, 300), 150: (7, 5), 255: (64, 90)}
    images = [rng.integers(0, [top, 20, 255], (*size, 3), np.uint8) for top, size in sizes.items()]
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    assert_describes(stats(capsys, tmp_path), images, 255)
    assert len(stats(capsys, tmp_path, "--mode", "gray")["mean"]) == 1
    assert stats(capsys, tmp_path, "--limit", 2)["images"] == 2
    assert stats(capsys, tmp_path, "--limit", 9)["images"] == 3


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("float32", 1)])
def test_deep_images_with_a_large_mean(tmp_path, capsys, dtype, white):
    images = np.random.default_rng(0).integers(60000, 60003, (3, 8, 8, 5)).astype(dtype)
    for number, image in enumerate(images):
        np.save(tmp_path / f"{number}.npy", image)
    assert_describes(stats(capsys, tmp_path, "--mode", "unchanged"), images, white)


def test_splits(tmp_path, capsys):
    write_mnist(tmp_path, *digits(3))
    write_mnist(tmp_path, *(test := digits(70, seed=1)), "t10k")
    assert_describes(stats(capsys, tmp_path, "--split", "test"), test[0], 255)


def test_the_text_for_fashion_mnist(capsys):
    assert main(["stats", str(fashion_folder()), "--split", "test"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1:3] == [
        "images  10,000 (7,840,000 pixels)",
        f"mean    {573469082 / 255 / 7840000:.6g}",
    ]


def test_faults_are_named(tmp_path, capsys):
    np.save(tmp_path / "a.npy", np.zeros((2, 2, 3), np.float32))
    for odd, reason in [
        (np.zeros((2, 2, 1), np.float32), "b.npy has 1 channels, but others have 3"),
        (np.full((2, 2, 3), np.nan, np.float32), "b.npy has NaN"),
    ]:
        np.save(tmp_path / "b.npy", odd)
        assert main(["stats", str(tmp_path), "--mode", "unchanged"]) == 1
        assert reason in capsys.readouterr().err
    assert main(["stats", str(tmp_path), "--split", "test"]) == 1
    assert "No split" in capsys.readouterr().err


def test_a_first_file_that_is_damaged_is_named(tmp_path, capsys):
    (tmp_path / "a.jpg").write_bytes(b"")
    assert "a.jpg" in complaint(capsys, "stats", tmp_path)


def test_clips(tmp_path, capsys):
    paths = [write_video(tmp_path / f"{seed}.mp4", moving(4, seed=seed)) for seed in range(2)]
    clips = [sequential(path).reshape(-1, 64, 3) for path in paths]
    assert_describes(stats(capsys, tmp_path, "-O", "frames=4"), clips, 255)
