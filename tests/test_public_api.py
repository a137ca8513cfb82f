"""Programs that use the public names keep working, and docs/api.md lists those names."""

import inspect
import json
import runpy
from pathlib import Path

import pytest

import batchfeed as bf

ROOT = Path(__file__).parents[1]
REFERENCE = runpy.run_path(str(ROOT / "tools" / "write_api.py"))
PINNED = json.loads((ROOT / "tests" / "recorded" / "public_names.json").read_text())
MODULES = [
    pytest.param(name, marks=[pytest.mark.frameworks] if name == "bf.torch" else [])
    for name in REFERENCE["MODULES"]
]

# The calls that batchfeed was designed around. Options may be added, but these stay as they are.
PROMISED = (
    """
Loader(source, ops=(), *, batch_size=1, shuffle=False, seed=0, sampler=None, epochs=1,
    last_batch="keep", shard=None, splits=None, keys=None, collate=None, workers=None, prefetch=2,
    on_error="raise", cache=None, output="numpy", device=None)
Loader.set_epoch(self, n)
Cache(memory, disk, directory=None)
Encoded(data)
Processes(n)
Ray(n)
apply(ops, sample_or_image, seed=0)
open(path_or_url, **options)
collate.Pad(value, axis, multiple)
samplers.Weighted(weights)
samplers.Balanced(labels)
samplers.Repeated(times)
samplers.Buckets(keys, mult=32)
sources.ImageFolder(root, classes=None)
sources.Images(pattern)
sources.Table(csv, root)
sources.Pairs(images, masks, binary=None)
sources.Arrays(**fields)
sources.Synthetic(length, **shapes)
sources.Subset(source, indices)
sources.Concat(sources)
sources.split(source, fractions, seed=0)
sources.TFRecord(pattern, schema="auto", columns=None, label_offset=0)
sources.TFDS(name_or_path, split, data_dir=None)
sources.RecordIO(path)
sources.Tar(pattern)
sources.VOC(root, splits=None, classes=None, task="detection")
sources.COCO(annotations, images)
sources.YOLO(root, split)
sources.StanfordDogs(root, split)
sources.Relations(root, split)
sources.MNIST(root, split="train", download=False)
sources.FashionMNIST(root, split="train", download=False)
sources.USPS(root, split="train", download=False)
sources.Omniglot(root, split="train", download=False)
sources.Videos(root, frames, stride=1)
sources.Frames(root, frames, stride=1)
ops.Normalize(mean, std, layout="CHW", dtype="float32", max_value=None)
ops.Apply(f, field="image")
ops.Random(f)
recipes.imagenet_train(size=224)
recipes.imagenet_eval(size=224, resize=256)
recipes.imagenet_modern(size=224, num_classes=1000)
recipes.inception_train(size)
recipes.inception_eval(size)
recipes.gan_imagenet(size=128)
recipes.segmentation_train(size, rotate=0, keras=False)
recipes.segmentation_eval(size, keras=False)
recipes.faster_rcnn_train(short=600, max_size=1000, anchors=None)
recipes.faster_rcnn_eval(short=600, max_size=1000)
recipes.digits(mean=0.5, std=0.5, size=None)
recipes.video_train(size)
recipes.video_eval(size)
detection.Anchors(strides, scales, ratios, base_size=16)
detection.rpn_targets(boxes, anchors, image_size, *, samples=256, positive_iou=0.7,
    negative_iou=0.3, positive_ratio=0.5, stds=(1, 1, 1, 1), keep_best=True, rng=None)
detection.VOCMeanAP(iou=0.5, points=11, classes=None, inclusive=False)
detection.VOCMeanAP.update(self, boxes, labels, scores, true_boxes, true_labels, difficult=None)
detection.VOCMeanAP.merge(self, other)
inference.predict(loader, models)
inference.restore_boxes(boxes, transform)
inference.restore_map(values, transform, original_size)
rle.encode(mask, order)
rle.decode(text, shape, order)
generative.Preprocessor.fit(source, mode, seed=0)
generative.Preprocessor.preprocess(self, x, rng=None)
generative.Preprocessor.unpreprocess(self, x)
replay.Buffer(capacity, stack=4)
replay.Buffer.add(self, frame, action, reward, terminated, truncated=False)
replay.Buffer.sample(self, n, rng)
replay.q_targets(rewards, next_q, terminated, discount=0.99)
replay.epsilon_greedy(q, epsilon, rng)
""".replace("\n    ", " ")
    .strip()
    .splitlines()
)


@pytest.mark.parametrize("module", MODULES)
def test_the_public_names_are_those_pinned(module):
    assert set(PINNED) == set(REFERENCE["MODULES"])
    assert list(REFERENCE["members"](module)) == PINNED[module].split()


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_is_current(module):
    page = REFERENCE["PAGE"].read_text(encoding="utf-8")
    assert REFERENCE["section"](module) + "\n" in page + "\n", "run tools/write_api.py"


@pytest.mark.parametrize("call", PROMISED, ids=lambda call: call.partition("(")[0])
def test_a_promised_call_still_means_the_same(call):
    name, _, parameters = call.partition("(")
    promised = inspect.signature(eval(f"lambda {parameters[:-1]}: None")).parameters
    actual = inspect.signature(eval(f"bf.{name}", {"bf": bf})).parameters
    for place, wanted in enumerate(promised.values()):
        assert actual[wanted.name].kind == wanted.kind
        assert wanted.default in (wanted.empty, actual[wanted.name].default)
        if wanted.kind is wanted.POSITIONAL_OR_KEYWORD:
            assert list(actual)[place] == wanted.name
    for added in (one for one in actual.values() if one.name not in promised):
        assert added.default is not added.empty or added.kind is added.VAR_KEYWORD
