import numpy as np
from PIL import Image
from support.annotations import write
from support.commands import complaint, report, text
from support.images import encode, noise


def test_normalisation_is_undone(tmp_path, capsys):
    pixels = 100 + noise(32, 32) // 8  # so faint that its range would not tell the statistics
    write(tmp_path / "set" / "a.png", encode(pixels, "PNG"))
    options = ("--recipe", "imagenet_eval(32, 32)", "--size", 32, "-o", tmp_path / "sheet.png")
    assert "1 sample," in text(capsys, "preview", tmp_path / "set", *options)
    np.testing.assert_array_equal(
        np.asarray(Image.open(tmp_path / "sheet.png"))[4:-4, 4:-4], pixels
    )


def test_the_seed_decides_the_picture(photos, tmp_path, capsys):
    def sheet(seed):
        path = tmp_path / "sheet.png"
        found = report(capsys, "preview", photos, "-n", 3, "--seed", seed, "-o", path)
        assert Image.open(path).size == (found["width"], found["height"])
        assert len(set(found["keys"])) == 3
        return path.read_bytes()

    assert sheet(0) == sheet(0) != sheet(1)


def test_chosen_samples(photos, tmp_path, capsys):
    files, path = sorted(map(str, photos.glob("*/*"))), tmp_path / "sheet.JPG"
    found = report(capsys, "preview", photos, "--index", 20, 3, 3, "--recipe", "none", "-o", path)
    assert found["keys"] == [files[20], files[3], files[3]]
    assert Image.open(path).format == "JPEG"


def test_samples_with_many_views_are_fewer(photos, tmp_path, capsys):
    options = ("--recipe", "dino(16, 8)", "-o", tmp_path / "sheet.png")
    assert report(capsys, "preview", photos, *options)["samples"] == 4


def test_mistakes(photos, tmp_path, capsys):
    path = tmp_path / "sheet.png"
    assert "must end in" in complaint(capsys, "preview", photos, "-o", tmp_path / "sheet.txt")
    assert "no folder" in complaint(capsys, "preview", photos, "-o", tmp_path / "a" / "b.png")
    assert "out of range" in complaint(capsys, "preview", photos, "--index", 21, "-o", path)
    assert list(tmp_path.iterdir()) == []


def test_real_sets(data, tmp_path, capsys):
    for path in ("voc", "coco", "carvana", "mnist", "recordio/detection"):
        found = report(capsys, "preview", data / path, "-n", 2, "-o", tmp_path / "sheet.png")
        assert found["samples"] == 2
        assert np.asarray(Image.open(tmp_path / "sheet.png")).std() > 20
