"""The layouts of Hugging Face."""

import csv
import json
from urllib.parse import parse_qs, unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import commands
from support.columnar import NAMES, jpegs, table, write
from support.images import encode, noise
from support.web import website

import batchfeed as bf
from batchfeed.sources.opening import splits_of

FILES = jpegs(6)
CARD = """---
dataset_info:
- config_name: small
  features:
  - name: label
    dtype:
      class_label:
        names:
          '0': 'no'
          '1': yes
configs:
- config_name: large
  data_files:
  - split: train
    path: big/train-*
  - split: extra
    path: [big/more.parquet, big/still/**]
- config_name: small
  default: true
  data_files: little/*.parquet
---
# Pets
"""


def make(root, **counts):
    for name, count in counts.items():
        write(root / f"{name}.parquet", table(FILES[:count]))
    return root


@pytest.mark.parametrize(
    "names",
    [
        ("data/train-00000-of-00001", "data/validation-00000-of-00001-9a1c3e"),
        ("plain_text/train-00000-of-00001", "plain_text/validation-00000-of-00001"),
        ("default/train/0000", "default/validation/0000"),
        ("pets_train", "pets_validation"),
        ("split=train/part-0", "split=validation/part-0"),
    ],
)
def test_splits_are_told_by_names(tmp_path, capsys, names):
    make(tmp_path, **dict(zip(names, (5, 2), strict=True)))
    (tmp_path / "README.md").write_text("# Pets")
    (tmp_path / "teaser.jpg").write_bytes(FILES[0])
    assert splits_of(tmp_path) == ["train", "validation"]
    assert len(bf.open(tmp_path)) == 5 and len(bf.open(tmp_path, split="val")) == 2
    assert "bee" in commands.text(capsys, "inspect", tmp_path)


def test_shards_beside_those_of_a_split_name_their_own(tmp_path):
    make(tmp_path, **{f"{name}-00000-of-00001": 1 for name in ("train", "extra", "unlabeled")})
    assert splits_of(tmp_path) == ["train", "extra", "unlabeled"]


def test_the_card_names_configurations_splits_and_classes(tmp_path):
    make(tmp_path, **{"big/train-0": 1, "big/train-1": 2, "big/more": 3, "big/still/a/b": 4})
    write(tmp_path / "little/x.parquet", {"image": FILES[:2], "label": [1, 0]})
    with pytest.raises(bf.FormatError, match=r"configurations big, .*choose one with config="):
        bf.open(tmp_path)
    (tmp_path / "README.md").write_text(CARD)
    assert bf.open(tmp_path).classes == ["no", "yes"]
    assert [len(bf.open(tmp_path, config="large", split=s)) for s in ("train", "extra")] == [3, 7]
    with pytest.raises(FileNotFoundError, match="it has large, small"):
        bf.open(tmp_path, config="huge")
    (tmp_path / "big/more.parquet").unlink()
    with pytest.raises(FileNotFoundError, match=r"more\.parquet"):
        bf.open(tmp_path, config="large", split="extra")
    (tmp_path / "README.md").write_text(CARD.replace("little/", "../"))
    with pytest.raises(bf.FormatError, match="outside the set"):
        bf.open(tmp_path)


def test_a_missing_shard_is_noticed(tmp_path):
    make(tmp_path, **{"data/train-00000-of-00002": 1, "data/test-00000-of-00001": 1})
    for path in (tmp_path, tmp_path / "data/train-*"):
        with pytest.raises(bf.FormatError, match=r"train-00001-of-00002.parquet: .* is missing"):
            bf.open(path)
    assert len(bf.open(tmp_path, split="test")) == 1


def test_partitions_are_columns(tmp_path):
    rows = {
        "image": FILES,
        "split": ["train"] * 4 + ["test"] * 2,
        "label": ["train", "car/van", "bus", "train", "train", "car/van"],
        "year": [2020, 2021, None, 2021, 2020, 2020],
    }
    pq.write_to_dataset(pa.table(rows), tmp_path, partition_cols=["split", "label", "year"])
    assert splits_of(tmp_path) == ["train", "test"]
    for split, numbers in (("train", range(4)), ("test", (4, 5))):
        source = bf.open(tmp_path, split=split)
        assert source.classes == ["bus", "car/van", "train"]
        found = {s["image"].data: (source.classes[s["label"]], s["year"]) for s in source}
        assert found == {FILES[n]: (rows["label"][n], rows["year"][n]) for n in numbers}


def test_a_table_beside_images_is_not_the_set(tmp_path):
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats/a.jpg").write_bytes(FILES[0])
    write(tmp_path / "labels.parquet", {"file": ["a.jpg"], "label": [1]})
    with pytest.raises(bf.FormatError, match="holds annotations"):
        bf.open(tmp_path)


def with_metadata(folder, ending, rows):
    folder.mkdir()
    for number, file in enumerate(FILES):
        (folder / f"{number}.jpg").write_bytes(file)
    path = folder / f"metadata.{ending}"
    if ending == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif ending == "csv":
        with path.open("w", newline="") as file:
            (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
            writer.writerows(rows)
    else:
        write(path, {name: [row[name] for row in rows] for name in rows[0]})


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
def test_metadata_with_boxes_and_captions(tmp_path, ending):
    for split, names in (("train", ["dog", "cat"]), ("test", ["dog", "dog"])):
        objects = {"bbox": [[20.0, 14.0, 10.0, 9.0], [0, 0, 30, 22]], "categories": names}
        rows = [{"file_name": f"{n}.jpg", "objects": objects, "text": str(n)} for n in (3, 1, 2)]
        with_metadata(tmp_path / split, ending, rows)
    source = bf.open(tmp_path, split="test")
    sample = source[0]
    assert sample["image"].data == FILES[3] and sample["key"] == str(tmp_path / "test/3.jpg")
    assert sample["boxes"].tolist() == [[20, 14, 30, 23], [0, 0, 30, 22]]
    assert (source.classes, sample["labels"].tolist()) == (["cat", "dog"], [1, 1])
    assert sample["text"] == "3"


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_captions_of_any_name_are_not_classes(tmp_path, ending):
    rows = [{"file_name": f"{n}.jpg", "story": f"A photo of {n} cats"} for n in range(6)]
    with_metadata(tmp_path / "set", ending, rows)
    source = bf.open(tmp_path / "set")
    assert source[4]["story"] == "A photo of 4 cats" and "label" not in source[4]


def test_lists_of_captions(tmp_path):
    rows = [{"file_name": f"{n}.jpg", "captions": ["a cat", str(n)]} for n in range(6)]
    with_metadata(tmp_path / "set", "jsonl", rows)
    assert bf.open(tmp_path / "set")[4]["captions"] == ["a cat", "4"]


def test_a_split_whose_first_image_has_no_boxes(tmp_path):
    rows = [{"file_name": f"{n}.jpg", "objects": {"bbox": [[1, 2, 3, 4]] * n}} for n in range(2)]
    with_metadata(tmp_path / "train", "csv", rows)
    source = bf.open(tmp_path, box_format="xywh")
    assert [sample["boxes"].tolist() for sample in source] == [[], [[1, 2, 4, 6]]]


def test_a_split_without_labels_is_no_fault(tmp_path, capsys):
    write(tmp_path / "test.parquet", table(FILES[:2], [-1, -1]))
    assert "0 faults" in commands.text(capsys, "check", tmp_path)
    write(tmp_path / "train.parquet", table(FILES[2:4], [0, -1]))
    assert len(commands.report(capsys, "check", tmp_path, status=1)["findings"]) == 1


def test_odd_boxes_in_metadata(tmp_path):
    boxes = [["1", "2", "3", "4"], [1, 2, float("nan"), 4]]
    rows = [{"file_name": f"{n}.jpg", "bbox": box} for n, box in enumerate(boxes)]
    with_metadata(tmp_path / "a", "jsonl", rows)
    source = bf.open(tmp_path / "a", box_format="xywh")
    assert source[0]["boxes"].tolist() == [[1, 2, 4, 6]]
    with pytest.raises(bf.SampleError, match=r"1\.jpg .*four finite numbers"):
        source[1]
    with_metadata(tmp_path / "b", "jsonl", [row | {"file_name": "0.jpg"} for row in rows])
    with pytest.raises(bf.FormatError, match=r"line 2: 0\.jpg has other boxes in line 1"):
        bf.open(tmp_path / "b", box_format="xywh")


def test_metadata_with_a_second_picture(tmp_path):
    rows = [{"file_name": name, "mask_file_name": "m.png"} for name in ("0.jpg", "../0.jpg")]
    with_metadata(tmp_path / "set", "jsonl", rows)
    (tmp_path / "set/m.png").write_bytes(encode(mask := noise(24, 32)[..., 0] % 4, "PNG"))
    source = bf.open(tmp_path / "set")
    assert (np.asarray(source[0]["mask"]) == mask).all()
    with pytest.raises(bf.SampleError, match="names no file in its folder"):
        source[1]


@pytest.mark.frameworks
def test_what_datasets_itself_writes(tmp_path):
    import datasets

    label = datasets.ClassLabel(names=NAMES)
    box = datasets.Sequence(datasets.Value("float32"), length=4)
    features = datasets.Features(
        image=datasets.Image(),
        annotation=datasets.Image(),
        objects=datasets.Sequence({"bbox": box, "category": label}),
        grid=datasets.Array2D((2, 2), "int16"),
        text=datasets.Value("string"),
    )
    masks = [noise(24, 32, seed=seed)[..., 0] % 7 for seed in range(6)]
    rows = {
        "image": [{"bytes": file, "path": None} for file in FILES],
        "annotation": list(map(Image.fromarray, masks)),
        "objects": [
            {"bbox": [[20, 14, 10, 9], [0, 0, 30, 22]], "category": [n % 3, 1]} for n in range(6)
        ],
        "grid": [[[n, 1], [2, 3]] for n in range(6)],
        "text": list("abcdef"),
    }
    whole = datasets.Dataset.from_dict(rows, features)
    splits = datasets.DatasetDict(train=whole.select([0]), validation=whole)
    splits.save_to_disk(tmp_path / "saved", num_shards={"train": 1, "validation": 3})
    whole.to_parquet(tmp_path / "one.parquet", batch_size=4)
    for source in (
        bf.open(tmp_path / "saved", split="val"),
        bf.open(tmp_path / "saved/validation"),
        bf.sources.Parquet(tmp_path / "saved/validation"),
        bf.open(tmp_path / "one.parquet"),
    ):
        assert source.classes == NAMES and len(source) == 6
        for number, sample in enumerate(source):
            assert sample["image"].data == FILES[number] and sample["text"] == rows["text"][number]
            assert (np.asarray(sample["mask"]) == masks[number]).all()
            assert sample["boxes"].tolist() == [[20, 14, 30, 23], [0, 0, 30, 22]]
            assert sample["labels"].tolist() == [number % 3, 1]
            assert sample["grid"].tolist() == rows["grid"][number]


@pytest.mark.frameworks
def test_the_hub_is_read_through_its_own_file_system(tmp_path):
    root = tmp_path / "datasets/owner/pets/resolve/main"
    make(root, **{"data/train-00000-of-00001": 5, "data/test-00000-of-00001": 2})
    (root / "README.md").write_text("---\nlicense: mit\n---\n")

    def entry(path):
        kind, name = "directory" if path.is_dir() else "file", str(path.relative_to(root))
        return {"type": kind, "path": name, "size": path.stat().st_size, "oid": name}

    def api(handler):
        route = unquote(handler.path).partition("?")[0]
        if not route.startswith("/api/"):
            return False
        _, is_tree, inner = route.partition("/tree/main")
        folder, answer = root / inner.strip("/"), {"id": "owner/pets"}
        if is_tree:
            answer = list(map(entry, folder.iterdir())) if folder.is_dir() else None
        elif "/paths-info/" in route:
            form = parse_qs(handler.rfile.read(int(handler.headers["Content-Length"])).decode())
            answer = [entry(root / name) for name in form["paths"] if (root / name).exists()]
        handler.send_response(404 if answer is None else 200)
        handler.send_header("X-Error-Code", "EntryNotFound" if answer is None else "")
        handler.send_header("Content-Length", str(len(body := json.dumps(answer).encode())))
        handler.end_headers()
        handler.wfile.write(body)
        return True

    with website(tmp_path) as site:
        site.intercept = api
        site.RequestHandlerClass = type("Hub", (site.RequestHandlerClass,), {"do_POST": api})
        options = {"endpoint": site.url, "token": False}
        source = bf.open("hf://datasets/owner/pets", split="test", storage_options=options)
        assert [sample["image"].data for sample in source] == FILES[:2]
        assert source.classes == NAMES


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
def test_metadata_in_each_folder(tmp_path, ending):
    for part, labels in (("train/a", "xz"), ("train/b", "yx"), ("test/a", "z"), ("test/b", "y")):
        (tmp_path / part).parent.mkdir(exist_ok=True)
        rows = [{"file_name": f"{n}.jpg", "label": one} for n, one in enumerate(labels)]
        with_metadata(tmp_path / part, ending, rows)
    for split, expected in (
        ("train", {"a/0.jpg": 0, "a/1.jpg": 2, "b/0.jpg": 1, "b/1.jpg": 0}),
        ("test", {"a/0.jpg": 2, "b/0.jpg": 1}),
    ):
        source = bf.open(tmp_path, split=split)
        assert source.classes == ["x", "y", "z"]
        assert {
            s["key"].removeprefix(f"{tmp_path / split}/"): s["label"] for s in source
        } == expected
        assert source[-1]["image"].data == FILES[split == "train"]


def test_spellings_of_a_label(tmp_path):
    def opened(name, labels, **options):
        write(path := tmp_path / f"{name}.parquet", table(FILES[: len(labels)], labels))
        return bf.open(path, **options)

    source = opened("a", ["caf\u00e9", "bar", "cafe\u0301"])
    assert (source.classes, source.labels.tolist()) == (["bar", "caf\u00e9"], [1, 0, 1])
    with pytest.raises(bf.FormatError, match=r"b\.parquet: its label 'cat' is almost 'Cat'"):
        opened("b", ["Cat", "cat"])
    assert opened("c", ["Cat", "cat"], classes=["cat"]).labels.tolist() == [0, 0]
    assert opened("d", ["Cat", "cat"], classes=["cat", "Cat"]).labels.tolist() == [1, 0]


@pytest.mark.parametrize("name", ["all.parquet", "data/train-00000-of-00001.parquet", "metadata"])
def test_splits_in_a_column(tmp_path, name):
    cells, root = ["train", "Test", "val", "train"], tmp_path / "set"
    if name == "metadata":
        rows = [{"file_name": f"{n}.jpg", "split": cell} for n, cell in enumerate(cells)]
        with_metadata(root, "parquet", rows)
    else:
        (root / name).parent.mkdir(parents=True)
        write(root / name, table(FILES[:4], split=cells))
    assert splits_of(root) == ["train", "val", "test"]
    for split, rows in ((None, [0, 3]), ("validation", [2]), ("test", [1])):
        assert [s["image"].data for s in bf.open(root, split=split)] == [FILES[n] for n in rows]
    with pytest.raises(FileNotFoundError, match="it has train, val, test"):
        bf.open(root, split="extra")


def test_files_that_are_divided_outrank_a_column(tmp_path):
    for name in ("train", "test"):
        write(tmp_path / f"{name}.parquet", table(FILES[:2], split=["train", "val"]))
    assert len(bf.open(tmp_path)) == len(bf.open(tmp_path / "test.parquet")) == 2
