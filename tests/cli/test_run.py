import signal

import pytest
from support.annotations import picture, voc_tree, voc_xml, write
from support.commands import complaint, report, started, text
from support.images import write_folder
from support.small import digits, write_mnist

import batchfeed as bf

OPS = """
import batchfeed as bf

def slow(sample):
    return sample

def announce(sample):
    print("loading", flush=True)
    return sample

def faulty(sample):
    return sample["nothing"]

def small(side=8):
    return [bf.ops.Resize((side, side))]

with_slow, with_announce, with_faulty = ([*small(), f] for f in (slow, announce, faulty))
number = 3
"""


@pytest.fixture
def ops(tmp_path):
    return write(tmp_path / "my ops.py", OPS)


def test_the_report(photos, capsys):
    found = report(capsys, "run", photos, "--batch-size", 8, "--epochs", 2, "--workers", 1)
    assert (found["images"], found["batches"], found["workers"]) == (42, 6, 1)
    assert found["recipe"] == "imagenet_train"
    assert found["images_per_second"] == pytest.approx(42 / found["seconds"])
    assert found["fields"]["image"] == {"shape": [8, 3, 224, 224], "dtype": "float32"}
    assert found["stage_seconds"]["decode"] > 0


def test_the_text_ends_with_the_bottleneck_and_advice(photos, capsys):
    lines = text(
        capsys, "run", photos, "--workers", 0, "--batch-size", 4, "--steps", 2
    ).splitlines()
    assert [line.split()[0] for line in lines[-4:]] == ["speed", "note", "bottleneck", "try"]
    assert "images/s (8 in" in lines[-4]


def test_the_default_recipe_suits_the_data(tmp_path, capsys):
    voc_tree(tmp_path / "voc", {"a": voc_xml(("cat", 1, 1, 9, 9))})
    (tmp_path / "mnist").mkdir()
    write_mnist(tmp_path / "mnist", *digits(5))
    assert report(capsys, "run", tmp_path / "voc")["fields"]["image"]["shape"] == [1, 3, 600, 800]
    assert report(capsys, "run", tmp_path / "mnist")["fields"]["image"]["shape"] == [5, 1, 28, 28]


@pytest.mark.parametrize(
    ("recipe", "shape"),
    [
        ("imagenet_eval(16, resize=20, layout='HWC')", [21, 16, 16, 3]),
        ("{}:small", [21, 8, 8, 3]),
        ("{}:small(side=5)", [21, 5, 5, 3]),
    ],
)
def test_recipes_take_arguments(photos, ops, capsys, recipe, shape):
    found = report(capsys, "run", photos, "--recipe", recipe.format(ops))
    assert found["fields"]["image"]["shape"] == shape


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ("imagenet_trian", "did you mean imagenet_train?"),
        ("imagenet_train(side=3)", "side"),
        ("imagenet_train(size)", "arguments must be numbers"),
        ("imagenet_train(", "is not NAME"),
        ("none", "add a Resize"),
        ("{}:absent", "does not define 'absent'"),
        ("{}:number", "3"),
        ("{}:with_faulty", "KeyError: 'nothing'"),
        ("absent.py:ops", "absent.py: No such file"),
    ],
)
def test_a_wrong_recipe(photos, ops, capsys, recipe, words):
    assert words in complaint(capsys, "run", photos, "--recipe", recipe.format(ops))


def test_a_bad_file_is_named(tmp_path, capsys):
    write_folder(tmp_path, 6)
    bad = picture(tmp_path / "ant" / "cut.jpg")
    bad.write_bytes(bad.read_bytes()[:-300])
    assert str(bad) in complaint(capsys, "run", tmp_path)


@pytest.fixture
def spent(monkeypatch):
    """Makes up a loader's times: `spent(steps)` gives its Python, decoding and waiting seconds."""
    measured = bf.Loader.stats

    def make_up(times):
        def stats(loader):
            real = measured(loader)
            python, decode, waited = times(real["batches"])
            stages = dict.fromkeys(real["stage_seconds"], 0) | {"python": python, "decode": decode}
            seconds = max(python + decode, real["batches"])
            return real | {"stage_seconds": stages, "seconds": seconds, "wait_seconds": waited}

        monkeypatch.setattr(bf.Loader, "stats", stats)

    return make_up


def test_a_slow_function_is_named(photos, ops, capsys, spent):
    spent(lambda steps: (9 * steps, steps, 10 * steps))
    found = report(capsys, "run", photos, "--recipe", f"{ops}:with_slow", "--workers", 1)
    assert found["bottleneck"]["name"] == "python op"
    assert "slow" in found["bottleneck"]["reason"]


def test_a_slow_start_is_left_out(photos, ops, capsys, spent):
    spent(lambda steps: (100 * (steps > 0), steps, 100 + steps))
    options = ("--recipe", f"{ops}:with_slow", "--batch-size", 1, "--workers", 0)
    short, long = (
        report(capsys, "run", photos, *options, "--steps", steps)["bottleneck"] for steps in (9, 21)
    )
    assert (short["name"], short["steady"]) == ("python op", False)
    assert (long["name"], long["steady"]) == ("decoding", True)


def test_a_slow_consumer_is_named(photos, ops, capsys, spent):
    spent(lambda steps: (0, steps / 100, steps / 100))
    options = ("--recipe", f"{ops}:small", "--batch-size", 8, "--step-ms", 1, "--steps", 2)
    assert report(capsys, "run", photos, *options)["bottleneck"]["name"] == "consumer"


@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c_ends_it_quietly(photos, ops, workers):
    options = ("--recipe", f"{ops}:with_announce", "--epochs", 10**6, "--workers", workers)
    # A shell starts background jobs with the signal ignored, which a child would inherit.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with started("run", photos, *options) as process:
        signal.signal(signal.SIGINT, before)
        try:
            assert process.stdout.readline().startswith(b"loading")
            process.send_signal(signal.SIGINT)
            _, err = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, err) == (130, b"")
