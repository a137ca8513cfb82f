"""One stream, whatever the workers; options; statistics."""

import gc
import hashlib
import itertools
import random
import textwrap
import threading
import time

import numpy as np
import pytest
from support.images import noise, pillow
from support.streams import frozen, labels, numbers, python

import batchfeed as bf
from batchfeed import ops


def dawdle(sample, rng):
    time.sleep(random.random() / 500)  # shakes the schedule
    return sample | {"image": sample["image"] ^ rng.integers(4, dtype=np.uint8)}


@pytest.mark.parametrize("extra", [[], [ops.Random(dawdle)]], ids=["native", "python"])
def test_workers_and_prefetch_change_no_byte(photos, extra):
    def stream(workers, prefetch):
        options = {"batch_size": 4, "shuffle": True, "epochs": 3, "splits": 2}
        chain = [*extra, *bf.recipes.imagenet_train(24)]
        return frozen(
            bf.Loader(bf.open(photos), chain, workers=workers, prefetch=prefetch, **options)
        )

    assert stream(0, 2) == stream(1, 0) == stream(4, 2) == stream(4, 7)


def test_portable_and_simd_kernels_give_the_same_bytes(photos, capsys):
    program = f"""
        import hashlib
        import batchfeed as bf
        from batchfeed import _native
        digest = hashlib.sha256()
        for size in (5, 19, 90):
            for mode, mean in (("rgb", (0.1, 0.2, 0.3)), ("gray", 0.4)):
                source = bf.open({str(photos)!r}, mode=mode)
                for how in (("CHW", "float32"), ("HWC", "float32"), ("CHW", "float16")):
                    chain = [
                        bf.ops.RandomResizedCrop(size, interpolation="bicubic"),
                        bf.ops.RandomHorizontalFlip(),
                        bf.ops.Normalize(mean, 0.3, *how),
                    ]
                    for batch in bf.Loader(source, chain, batch_size=21):
                        digest.update(batch["image"])
        print(_native.SIMD, digest.hexdigest())
    """
    kernels, portable = python(program, BATCHFEED_SIMD="portable").split()
    assert kernels == "portable"
    exec(textwrap.dedent(program), {})
    assert capsys.readouterr().out.split()[1] == portable


@pytest.mark.parametrize("shape", [(64, 64, 3), (64, 96, 1), (63, 72, 3), (50, 75, 3)])
def test_batches_that_are_written_past_the_caches(shape):
    """Those over 8 MiB, where their rows are whole cache lines."""
    count = (8 << 20) // (4 * np.prod(shape)) + 1
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    source = bf.sources.Arrays(image=images)
    expected = ((np.arange(256) / 255 - 0.5) / 0.25).astype(np.float32)[images]
    errors = np.empty_like(expected)
    for layout, mirror in itertools.product(["CHW", "HWC"], [False, True]):
        chain = [ops.RandomHorizontalFlip(1)] * mirror + [ops.Normalize(0.5, 0.25, layout)]
        with bf.Loader(source, chain, batch_size=count, workers=2) as loader:
            batch = loader.peek()["image"]
        assert batch.nbytes > 8 << 20
        batch = batch if layout == "HWC" else batch.transpose(0, 2, 3, 1)
        np.subtract(batch[:, :, ::-1] if mirror else batch, expected, out=errors)
        assert max(errors.max(), -errors.min()) < 1e-6, (layout, mirror)


def test_keys_choose_the_fields_and_change_no_pixel(photos):
    source, recipe = bf.open(photos), bf.recipes.imagenet_train(8)
    whole = bf.Loader(source, recipe, batch_size=3).peek()
    assert list(whole) == ["image", "label", "key"]
    batch = bf.Loader(source, recipe, batch_size=3, keys=("key", "image", "index")).peek()
    assert type(batch) is tuple
    assert frozen(batch) == frozen([whole["key"], whole["image"], np.arange(3)])
    with pytest.raises(
        ValueError, match=r"\['lable'\], but the samples have \['image', 'label', 'key'\]"
    ):
        bf.Loader(source, keys=("lable",)).peek()


def test_unneeded_fields_are_not_decoded():
    source = [{"image": noise(4, 4), "image.right": bf.Encoded(b"junk"), "label": 3}]
    assert bf.Loader(source, [ops.Resize(2)], keys=("image",)).peek()[0].shape == (1, 2, 2, 3)
    broken = [{"image": bf.Encoded(b"junk"), "label": 3}]
    assert bf.Loader(broken, bf.recipes.imagenet_train(), keys=("label",)).peek()[0].tolist() == [3]


def test_without_normalize_the_dtype_stays(photos):
    batch = bf.Loader(bf.open(photos), [ops.CenterCrop(40)]).peek()
    assert frozen(batch["image"][0]) == frozen(pillow(batch["key"][0])[:, 2:42])


@pytest.mark.parametrize("hold", [lambda a: a, lambda a: a[1, ::2], memoryview])
def test_a_batch_is_never_overwritten_while_anything_refers_to_it(photos, hold):
    loader = bf.Loader(bf.open(photos), bf.recipes.imagenet_train(96), batch_size=3, epochs=6)
    held, addresses = [], set()
    for step, batch in enumerate(loader):
        addresses.add(batch["image"].ctypes.data)
        if step % 5 == 0:
            part = hold(batch["image"])
            held.append((part, hashlib.sha256(part.tobytes()).digest()))
    loader.close()
    gc.collect()
    assert all(hashlib.sha256(part.tobytes()).digest() == digest for part, digest in held)


def test_released_buffers_are_reused(photos):
    loader = bf.Loader(bf.open(photos), bf.recipes.imagenet_train(400), batch_size=3, epochs=4)
    blocks = [batch["image"].base.base._end.args[0] for batch in loader]
    assert len({id(block) for block in blocks}) <= 5  # three in flight, one held, one leaving


def test_changing_a_batch_leaves_the_source_alone():
    pixels = np.ones((4, 2, 2, 1), np.uint8)
    for batch in bf.Loader(bf.sources.Arrays(image=pixels), batch_size=4, epochs=2):
        assert batch["image"].all()
        batch["image"][:] = 0


class Watched:
    def __init__(self):
        self.reads = threading.Semaphore(0)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.reads.release()
        return {"label": index}

    def saw(self, count):
        enough = all(self.reads.acquire(timeout=30) for _ in range(count))
        return enough and not self.reads.acquire(timeout=0.1)


@pytest.mark.parametrize("prefetch", [0, 1, 3])
def test_prefetch_runs_across_the_end_of_an_epoch_and_no_further(prefetch):
    source = Watched()
    loader = bf.Loader(source, batch_size=2, prefetch=prefetch, workers=2)
    assert len(list(loader)) == 2
    assert source.saw(4 + 2 * prefetch)
    next(iter(loader))
    assert source.saw(2)  # the work done ahead was used


def test_tiny_steps_that_run_together_equal_steps_run_alone():
    source = bf.sources.Arrays(image=noise(300, 6, 6)[..., None], label=np.arange(300))
    options = {"batch_size": 7, "shuffle": True, "epochs": 2, "splits": 2, "last_batch": "rollover"}
    chain = [ops.RandomCrop(6, padding=1), ops.Normalize()]
    assert frozen(bf.Loader(source, chain, **options)) == frozen(
        bf.Loader(source, [dict.copy, *chain], **options)
    )


def test_an_error_in_a_group_of_steps_comes_at_its_own_step():
    seen = []
    with pytest.raises(bf.SampleError) as caught:
        seen.extend(bf.Loader(numbers(900), [ops.OneHot(801)], batch_size=2))
    assert (len(seen), caught.value.index) == (400, 801)


def test_stats(photos):
    loader = bf.Loader(
        bf.open(photos), [dict.copy, ops.Resize((9, 9))], batch_size=4, last_batch="pad"
    )
    assert loader.stats()["samples"] == loader.stats()["samples_per_second"] == 0
    list(loader)
    stats = loader.stats()
    assert [stats[name] for name in ("batches", "samples", "padded", "replaced")] == [6, 24, 3, 0]
    assert 0 < stats["wait_seconds"] <= stats["seconds"]
    assert stats["samples_per_second"] == pytest.approx(24 / stats["seconds"])
    assert list(stats["stage_seconds"]) == ["read", "plan", "decode", "render", "python"]
    assert stats["stage_seconds"]["python"] > 0 and stats["stage_seconds"]["render"] > 0


def test_explain(photos):
    native = bf.Loader(bf.open(photos), bf.recipes.imagenet_train()).explain()
    assert "fused" in native and "RandomResizedCrop" in native and "Python" not in native
    mixed = bf.Loader([noise(2, 2)], [ops.Random(dawdle), ops.Resize(3)]).explain()
    assert "Python" in next(line for line in mixed.splitlines() if line.startswith("read"))
    assert "Python   dawdle (" in mixed


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"batch_size": 0}, ValueError),
        ({"batch_size": 2.0}, TypeError),
        ({"shuffle": "no"}, TypeError),
        ({"seed": -1}, ValueError),
        ({"epochs": 0}, ValueError),
        ({"last_batch": "drop"}, ValueError),
        ({"shard": (2, 2)}, ValueError),
        ({"shard": "all"}, ValueError),
        ({"shard": ""}, ValueError),
        ({"splits": 2}, ValueError),
        ({"keys": "image"}, TypeError),
        ({"cache": "8GB"}, TypeError),
        ({"collate": {"label": bf.collate.Pad}}, TypeError),
        ({"workers": -1}, ValueError),
        ({"prefetch": -1}, ValueError),
        ({"on_error": "skip"}, ValueError),
        ({"output": "tf"}, ValueError),
    ],
)
def test_wrong_options_fail_at_once_and_are_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        bf.Loader(numbers(4), **options)


def test_wrong_sources():
    with pytest.raises(TypeError, match=r"bf\.open"):
        bf.Loader("photos")
    with pytest.raises(TypeError, match="__len__ and __getitem__"):
        bf.Loader(iter([1]))
    with pytest.raises(ValueError, match="empty"):
        bf.Loader([])


def test_a_closed_loader_keeps_its_state():
    with bf.Loader(numbers(4), batch_size=2) as loader:
        assert labels(loader) == [[0, 1], [2, 3]]
    loader.close()
    assert loader.state_dict()["epoch"] == 1
    with pytest.raises(bf.Error, match="closed"):
        list(loader)
