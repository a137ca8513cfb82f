import random
import threading
import time

import numpy as np
import pytest
from PIL import Image
from support.images import noise, pillow
from support.streams import frozen, numbers, python

import batchfeed as bf
from batchfeed import ops


def test_a_function_gets_decoded_pixels_between_native_ops(photos):
    def invert(sample):
        assert set(sample) == {"image", "label", "key"}
        return {**sample, "image": 255 - sample["image"], "width": sample["image"].shape[1]}

    source = bf.open(photos)
    chain = [ops.RandomVerticalFlip(1), invert, ops.RandomHorizontalFlip(1)]
    batch = bf.Loader(source, chain).peek()
    assert np.array_equal(batch["image"][0], 255 - pillow(source[0]["key"])[::-1, ::-1])
    assert batch["width"].tolist() == [45]


def test_a_function_after_normalize_sees_its_layout_and_is_padded_by_it():
    source = [noise(4, 8), noise(8, 4)]
    chain = [ops.Resize(4), ops.Normalize(), ops.Apply(lambda image: image[:2] + 1)]
    images, sizes = bf.Loader(source, chain, batch_size=2, keys=("image", "image_size")).peek()
    assert images.shape == (2, 2, 8, 8)
    assert sizes.tolist() == [[4, 8], [8, 4]]
    assert (images[0, :, :4] >= 1).all() and (images[0, :, 4:] == 0).all()


def test_changing_a_sample_in_place_leaves_the_source_alone():
    def vandal(sample):
        sample["image"][:] = 0
        sample["extra"][:] = 0
        sample["notes"].append(1)
        return sample

    item = {"image": noise(4, 4), "extra": np.ones(3), "notes": []}
    before = frozen(item)
    assert not bf.Loader([item], [vandal]).peek()["image"].any()
    assert frozen(item) == before


def test_apply_maps_one_field_and_accepts_pillow():
    chain = [ops.Apply(lambda pixels: Image.fromarray(pixels).rotate(180)), ops.Apply(str, "label")]
    result = bf.apply(chain, (noise(5, 6), 3))
    assert np.array_equal(result["image"], noise(5, 6)[::-1, ::-1])
    assert result["label"] == "3"


def test_random_gives_each_row_and_op_its_own_generator():
    first = ops.Random(lambda sample, rng: sample | {"a": rng.random()})
    second = ops.Random(lambda sample, rng: sample | {"b": rng.random()})
    states = random.getstate(), frozen(np.random.get_state())  # noqa: NPY002

    def draws(**options):
        loader = bf.Loader(numbers(50), [first, second], batch_size=50, epochs=2, **options)
        return np.concatenate([batch[name] for batch in loader for name in "ab"])

    assert len(set(draws()) | set(draws(seed=1))) == 400
    assert np.array_equal(draws(workers=0), draws(workers=3))
    assert states == (random.getstate(), frozen(np.random.get_state()))  # noqa: NPY002


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bug_in_a_function_always_raises_with_sample_name_and_line(photos, workers):
    def fragile(sample):
        return {"ratio": 1 / int(sample["label"] - 1)}

    loader = bf.Loader(bf.open(photos), [dict.copy, fragile], workers=workers, on_error="replace")
    seen = []
    with pytest.raises(
        bf.SampleError, match=r"fragile \(.*test_functions.py:\d+\) failed on .*007.jpg"
    ) as caught:
        seen.extend(loader)
    assert len(seen) == caught.value.index == 7
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert caught.value.__cause__.__traceback__ is not None


def test_common_mistakes_are_explained():
    with pytest.raises(bf.SampleError, match="must return the sample dict, not NoneType"):
        bf.apply([lambda sample: None], noise(2, 2))
    with pytest.raises(bf.SampleError, match="has no 'mask'"):
        bf.apply([ops.Apply(abs, "mask")], noise(2, 2))
    with pytest.raises(TypeError, match="is a class"):
        bf.apply([ops.RandomHorizontalFlip], noise(2, 2))
    with pytest.raises(TypeError, match=r"imagenet_train\(\)"):
        bf.apply(bf.recipes.imagenet_train, noise(2, 2))
    with pytest.raises(ValueError, match="Resize: the samples have no image"):
        bf.apply([ops.Resize(2)], {"pixels": noise(2, 2)})
    with pytest.raises(ValueError, match=r"Resize: 'image' must be pixels .* not \(784,\)"):
        bf.apply([ops.Resize(2)], np.zeros(784))


def test_apply_equals_the_loaders_first_sample(photos):
    source, recipe = bf.open(photos), bf.recipes.imagenet_train(16)
    first = bf.Loader(source, recipe, seed=5).peek()["image"][0]
    assert np.array_equal(bf.apply(recipe, source[0], seed=5)["image"], first)
    assert not np.array_equal(bf.apply(recipe, source[0]["image"], seed=6), first)


class Doubling:
    """Keeps its value on itself between two steps, as transforms for PyTorch may."""

    def __call__(self, value):
        self.value = value
        time.sleep(0.001)  # which lets any other thread run
        return 2 * self.value


@pytest.mark.parametrize("function", [Doubling(), Doubling().__call__], ids=["object", "method"])
def test_an_object_may_keep_state_during_a_call(function):
    source = bf.sources.Arrays(label=np.arange(32))
    loader = bf.Loader(source, [ops.Apply(function, "label")], batch_size=8, workers=4)
    assert [n for batch in loader for n in batch["label"]] == list(range(0, 64, 2))


def test_plain_functions_and_objects_that_say_so_run_side_by_side():
    both = threading.Barrier(2, timeout=30)

    def meet(sample):
        both.wait()
        return sample

    class Meeting:
        thread_safe, __call__ = True, staticmethod(meet)

    for function in (meet, Meeting()):
        loader = bf.Loader(
            bf.sources.Arrays(label=np.arange(2)), [function], batch_size=2, workers=2
        )
        assert [batch["label"].tolist() for batch in loader] == [[0, 1]]


def test_objects_may_call_the_data_set_and_run_loaders_of_their_own():
    program = """
    import time
    import batchfeed as bf

    class Same:
        def __call__(self, sample):
            return sample

    class Numbers:
        def __len__(self):
            return 16

        def __getitem__(self, index):
            time.sleep(0.001)
            return bf.apply([Same()], {"label": index})

    class Adding:
        def __call__(self, value):
            (inner,) = bf.Loader([{"label": 100}], [Same()], workers=1)
            return value + numbers[10]["label"] + inner["label"][0]

    numbers = Numbers()
    loader = bf.Loader(numbers, [bf.ops.Apply(Adding(), "label")], batch_size=2, workers=3)
    print([int(n) for batch in loader for n in batch["label"]])
    """
    assert python(program) == f"{list(range(110, 126))}\n"
