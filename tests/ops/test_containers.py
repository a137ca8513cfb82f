import numpy as np
import pytest
from support.images import noise
from support.streams import frozen, numbers

import batchfeed as bf
from batchfeed import ops


def add(amount):
    return ops.Apply(lambda label: label + amount, "label")


def outcomes(chain, count=2000):
    source = bf.sources.Arrays(label=np.zeros(count, int))
    values, counts = np.unique(
        bf.Loader(source, chain, batch_size=count, workers=0).peek()["label"], return_counts=True
    )
    return dict(zip(values.tolist(), counts / count, strict=True))


def test_probabilities_of_nested_choices():
    chain = [
        ops.RandomApply([add(1), ops.RandomChoice([add(10), [add(100), add(100)]], p=[3, 1])], 0.4)
    ]
    assert outcomes(chain) == pytest.approx({0: 0.6, 11: 0.3, 201: 0.1}, abs=0.035)


def test_each_row_is_wholly_one_branch_or_the_other():
    sample = {"image": noise(10, 14), "boxes": [[1, 2, 8, 9]], "mask": noise(10, 14, 1)[..., 0]}
    branches = [
        [ops.QuarterTurn(), ops.Grayscale()],
        [ops.Pad(2), ops.RandomRotation((30, 30))],
        [],
    ]
    expected = [frozen(bf.apply(branch, sample)) for branch in branches]
    results = bf.Loader(
        [sample] * 30,
        [
            ops.RandomChoice(branches[:2]),
        ],
        batch_size=30,
        collate=list.copy,
    ).peek()
    assert {expected.index(frozen(result)) for result in results} == {0, 1}
    results = bf.Loader(
        [sample] * 30, [ops.RandomApply(branches[0])], batch_size=30, collate=list.copy
    ).peek()
    assert {frozen(result["image"]) for result in results} == {
        expected[0]["image"],
        expected[2]["image"],
    }


def test_a_schedule_follows_the_samples_epoch_through_prefetch_and_resume():
    def loader():
        return bf.Loader(numbers(1), [ops.During(add(7), start=1, stop=3)], epochs=5, prefetch=4)

    assert [batch["label"][0] for batch in loader()] == [0, 7, 7, 0, 0]
    resumed = loader()
    resumed.set_epoch(2)
    assert [batch["label"][0] for batch in resumed] == [7, 0, 0, 0, 0]


def test_what_must_be_alike_cannot_be_conditional():
    with pytest.raises(ValueError, match="Normalize must apply to all samples alike"):
        bf.Loader(numbers(1), [ops.RandomApply(ops.Normalize())])
    flip = ops.RandomHorizontalFlip()
    for unnamed in ([flip, flip], [[flip, flip], [flip, flip]], [[flip], []], flip):
        with pytest.raises(TypeError, match=r"each view needs a name.*Views\({"):
            ops.Views(unnamed)
    with pytest.raises(ValueError, match="Resize cannot follow Views"):
        bf.Loader(numbers(1), [ops.Views({"a": []}), ops.Resize(3)])
    with pytest.raises(ValueError, match="Normalize cannot follow Normalize"):
        bf.Loader(numbers(1), [ops.Views({"a": [ops.Normalize()]}), ops.Normalize()])


@pytest.mark.parametrize("more", [{}, {"c": []}])
def test_views(more):
    pixels, reads = noise(10, 14), []

    class Source:
        def __len__(self):
            return 1

        def __getitem__(self, index):
            reads.append(index)
            return {
                "image": pixels,
                "boxes": [[0, 0, 2, 2], [5, 3, 9, 7]],
                "labels": [4, 5],
                "label": 3,
            }

    views = {
        "a": [ops.CenterCrop(4)],
        "b": [ops.Apply(np.invert), ops.Normalize(max_value=1)],
        **more,
    }
    chain = [ops.RandomHorizontalFlip(1), ops.Views(views)]
    batch = bf.Loader(Source(), chain, workers=0).peek()
    assert reads == [0]
    assert set(batch) == {
        "label",
        *(f"{kind}.{view}" for kind in ("image", "boxes", "labels") for view in views),
    }
    assert np.array_equal(batch["image.a"][0], pixels[3:7, 8:4:-1])
    assert np.array_equal(batch["image.b"][0], 255 - pixels[:, ::-1].transpose(2, 0, 1))
    assert (batch["labels.a"].tolist(), batch["labels.b"].tolist()) == ([[5]], [[4, 5]])
    (matrix,) = bf.Loader(Source(), chain, keys=("transform.a",)).peek()
    assert matrix.tolist() == [[[-1, 0, 9], [0, 1, -3], [0, 0, 1]]]


def test_views_have_independent_draws_which_keys_leave_alone(photos):
    chain = [ops.Views({name: [ops.RandomResizedCrop(8)] for name in "ab"})]
    batch = bf.Loader(bf.open(photos), chain, batch_size=21).peek()
    assert (batch["image.a"] != batch["image.b"]).any(axis=(1, 2, 3)).all()
    (alone,) = bf.Loader(bf.open(photos), chain, batch_size=21, keys=("image.b",)).peek()
    assert np.array_equal(alone, batch["image.b"])
