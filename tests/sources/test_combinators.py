import numpy as np
import pytest
from PIL import Image
from support.annotations import coco_content, coco_set
from support.images import encode, noise
from support.streams import frozen, labels, numbers

import batchfeed as bf
from batchfeed.sources import COCO, Arrays, Concat, ImageFolder, Subset, split

RECIPE = bf.recipes.imagenet_train(12)


def test_arrays(tmp_path):
    np.save(tmp_path / "x.npy", noise(6, 4, 5)[..., None])
    source = Arrays(
        image=np.load(tmp_path / "x.npy", mmap_mode="r"),
        label=range(6),
        key=np.array(list("abcdef")),
    )
    assert (len(source), source.labels.tolist(), source.sizes.tolist()) == (
        6,
        [*range(6)],
        [[4, 5]] * 6,
    )
    batch = bf.Loader(source, batch_size=2, shard=(1, 2), last_batch="discard").peek()
    assert frozen(batch) == frozen(
        {"image": noise(6, 4, 5)[[1, 3], ..., None], "label": np.array([1, 3]), "key": ["b", "d"]}
    )
    assert not hasattr(source, "classes") and not hasattr(numbers(2), "sizes")
    mixed = Arrays(image=[noise(2, 3), encode(noise(4, 5)), Image.new("RGB", (7, 6))])
    assert mixed.sizes.tolist() == [[2, 3], [4, 5], [6, 7]]
    with pytest.raises(ValueError, match="'image': 2, 'label': 3"):
        Arrays(image=np.zeros(2), label=np.zeros(3))


def test_subset(photos):
    source = ImageFolder(photos)
    part = Subset(source, [20, 0, -1, 8])
    assert list(part) == [source[i] for i in (20, 0, 20, 8)]
    assert (part.classes, part.labels.tolist()) == (source.classes, [2, 0, 2, 1])
    assert np.array_equal(part.sizes, source.sizes[[20, 0, 20, 8]])
    assert len(Subset(source, source.labels == 1)) == 7
    with pytest.raises(ValueError, match="index 21 is out of range"):
        Subset(source, [21])
    with pytest.raises(TypeError):
        Subset(source, [0.5])


@pytest.mark.parametrize("middle", [lambda source: source, list])
def test_parts_put_together_equal_the_whole(photos, middle):
    source = ImageFolder(photos)
    parts = [Subset(source, range(*ends)) for ends in [(0, 5), (5, 5), (5, 12), (12, 21)]]
    joined = Concat([*parts[:2], middle(parts[2]), parts[3]])
    options = {"batch_size": 8, "shuffle": True}
    assert frozen(bf.Loader(joined, RECIPE, **options)) == frozen(
        bf.Loader(source, RECIPE, **options)
    )
    assert ("Python" in bf.Loader(joined).explain()) == (middle is list)
    assert np.array_equal(Concat(parts).labels, source.labels) and np.array_equal(
        Concat(parts).sizes, source.sizes
    )
    assert joined.classes == source.classes


def test_concat_of_files_and_arrays(photos):
    joined = Concat(
        [Arrays(image=noise(1, 9, 9)[..., None].repeat(3, 3), label=[5]), ImageFolder(photos)]
    )
    batch = bf.Loader(joined, RECIPE, batch_size=2).peek()
    assert (batch["label"].tolist(), batch["key"]) == (
        [5, 0],
        ["sample 0", str(photos / "ant/000.jpg")],
    )
    with pytest.raises(bf.SampleError, match=r"lacks \['image'\]"):
        bf.Loader(Concat([numbers(1), joined]), batch_size=2).peek()


def named(classes, **fields):
    source = Arrays(**fields)
    source.classes = classes
    return source


def test_concat_joins_classes_by_name(photos):
    joined = Concat([ImageFolder(photos, ["cat", "bee"]), ImageFolder(photos)])
    assert joined.classes == ["cat", "bee", "ant"]
    folders = [sample["key"].split("/")[-2] for sample in joined]
    for found in (joined.labels, labels(bf.Loader(joined, RECIPE, batch_size=35))[0]):
        assert [joined.classes[label] for label in found] == folders


def test_concat_renumbers_objects_and_scores():
    lists = (["a", "b"], ["c", "A"])
    objects = Concat([named(names, labels=[np.array([0, 1, -1])]) for names in lists])
    assert [sample["labels"].tolist() for sample in objects] == [[0, 1, -1], [2, 0, -1]]
    scores = Concat([named(names, label=np.float32([[0.25, 1]])) for names in lists])
    assert [sample["label"].tolist() for sample in scores] == [[0.25, 1, 0], [1, 0, 0.25]]


def test_concat_does_not_guess_the_names_of_numbers():
    parts = [named(["cat", "dog"], label=[1]), named(["0", "1"], label=[1])]
    with pytest.raises(ValueError, match="only numbered"):
        Concat(parts)
    assert Concat(parts, ["0", "1", "cat", "dog"]).labels.tolist() == [3, 1]


def test_kinds_and_keypoint_pairs_are_passed_on():
    source, other = numbers(2), numbers(2)
    source.kinds, source.keypoint_pairs = {"depth": "target"}, [(0, 1)]
    joined = Concat([Subset(source, [0]), source])
    assert (joined.kinds, joined.keypoint_pairs) == ({"depth": "target"}, [(0, 1)])
    other.kinds = {"depth": "plain"}
    with pytest.raises(ValueError, match="'depth' is 'target' in one source"):
        _ = Concat([source, other]).kinds


def test_errors_keep_their_place_through_combinators():
    broken = Arrays(image=[noise(4, 4), b"junk"], key=["good", "bad"])
    with pytest.raises(bf.SampleError) as caught:
        bf.Loader(Concat([Subset(broken, [0, 0]), Subset(broken, [1])]), batch_size=3).peek()
    assert (caught.value.key, caught.value.index) == ("bad", 2)


def test_split():
    parts = split(numbers(101), [0.7, 0.2, 0.1])
    assert [len(part) for part in parts] == [71, 20, 10]
    assert sorted(np.concatenate([part.labels for part in parts])) == list(range(101))
    assert parts[2].labels.max() > 50 > parts[2].labels.min()
    assert np.array_equal(parts[1].labels, split(numbers(101), [71, 20, 10])[1].labels)
    assert not np.array_equal(
        parts[1].labels, split(numbers(101), [0.7, 0.2, 0.1], seed=1)[1].labels
    )
    with pytest.raises(ValueError, match="add up to 1"):
        split(numbers(101), [0.7, 0.2])


@pytest.mark.parametrize(
    ("mode", "channels"), [("L", 1), ("RGB", 3), ("P", 3), ("CMYK", 3), ("RGBA", 4)]
)
def test_pairs_with_pillow_images(mode, channels):
    batch = bf.Loader([(Image.fromarray(noise(4, 5)).convert(mode), 7)]).peek()
    assert (batch["image"].shape, batch["label"].tolist()) == ((1, 4, 5, channels), [7])


def test_a_subclass_that_overrides_getitem_is_obeyed(photos):
    class Relabelled(ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index) | {"label": 9}

    assert labels(bf.Loader(Relabelled(photos), RECIPE, batch_size=21)) == [[9] * 21]


def test_parts_of_coco_can_still_export_results(tmp_path):
    arguments = coco_set(tmp_path, coco_content({}, images=3))
    source = COCO(*arguments)
    part = Subset(source, [2, 0])
    joined = Concat([part, source])
    for made in (part, joined, *split(joined, [0.6, 0.4])):
        assert made.category_ids.tolist() == [3, 7, 90]
        assert made.label_of_category == {3: 0, 7: 1, 90: 2}
        assert made.keypoint_pairs == []
    assert part.image_ids.tolist() == [30, 10]
    assert joined.image_ids.tolist() == [30, 10, 10, 20, 30]

    mixed = Concat([source, COCO(*arguments, classes=["cat", "ant", "dog"])])
    for name in ("category_ids", "label_of_category"):
        with pytest.raises(AttributeError, match=f"differ in their {name}"):
            getattr(mixed, name)
    assert not hasattr(Subset(numbers(2), [0]), "category_ids")


def test_two_classes_of_one_name_stay_apart_when_others_are_added():
    first, second = Arrays(label=[0, 1, 2]), Arrays(label=[0])
    first.classes, second.classes = ["crane", "owl", "crane"], ["fox"]
    assert Concat([first, second]).labels.tolist() == [0, 1, 2, 3]
