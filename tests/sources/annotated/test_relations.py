import pytest
from support.annotations import names, picture, write

import batchfeed as bf
from batchfeed.sources import Relations

# Boxes are ymin, ymax, xmin, xmax.
HAT = {"category": 2, "bbox": [1, 9, 2, 12]}
MAN = {"category": 0, "bbox": [5, 45, 20, 36]}
HORSE = {"category": 1, "bbox": [20, 50, 25, 44]}


def triple(subject, predicate, target):
    return {"subject": subject, "predicate": predicate, "object": target}


def graphs(root, *triples):
    write(root / "objects.json", ["man", "horse", "hat"])
    write(root / "predicates.json", ["on", "rides"])
    write(root / "rel_annotations_train.json", {"2.jpg": list(triples), "1.jpg": []})
    write(root / "rel_annotations_val.json", {"1.png": []})
    picture(root / "VG_100K/1.jpg")
    picture(root / "VG_100K_2/2.jpg")
    return root


def test_objects_are_merged_and_triples_point_at_them(tmp_path):
    source = bf.open(graphs(tmp_path, triple(HAT, 0, MAN), triple(MAN, 1, HORSE)))
    assert (names(source), source.predicates) == (["2.jpg", "1.jpg"], ["on", "rides"])
    assert source.report.clipped.tolist() == [[0, 2]]
    (batch,) = bf.Loader(source, batch_size=2)
    assert batch["boxes"][0].tolist() == [[2, 1, 12, 9], [20, 5, 36, 45], [25, 20, 44, 48]]
    assert batch["labels"][0].tolist() == [2, 0, 1]
    assert batch["relations"].tolist() == [[[0, 0, 1], [1, 1, 2]], [[-1, -1, -1]] * 2]
    assert source[1]["relations"].shape == (0, 3)

    crop = [bf.ops.CenterCrop((48, 32))]
    labels, relations = next(iter(bf.Loader(source, crop, keys=("labels", "relations"))))
    assert (labels.tolist(), relations.tolist()) == ([[0, 1]], [[[0, 1, 1]]])
    assert names(bf.open(tmp_path / "rel_annotations_val.json")) == ["1.jpg"]
    with pytest.raises(FileNotFoundError, match="it has train, val"):
        Relations(tmp_path, "test")


def test_an_invalid_box_takes_its_relations_along(tmp_path):
    flat = {"category": 2, "bbox": [9, 9, 2, 12]}
    with pytest.warns(bf.LoaderWarning, match=r"train\.json, '2\.jpg': object 1"):
        source = Relations(graphs(tmp_path, triple(flat, 0, MAN), triple(HORSE, 1, MAN)), "train")
    assert source[0]["labels"].tolist() == [0, 1]
    assert source[0]["relations"].tolist() == [[1, 1, 0]]
    assert repr(source.report).endswith(
        "1 dropped, 1 clipped, 0 tiny, 0 skipped; 1 relations dropped)"
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (triple(MAN, 2, HAT), "predicate 2 is unknown"),
        (triple({**MAN, "category": -1}, 0, HAT), "category -1 is unknown"),
        (triple(MAN, 0, {"category": 0}), "it has no 'bbox'"),
        ({"subject": MAN, "predicate": 0}, "it has no 'object'"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, entry, message):
    with pytest.raises(bf.FormatError, match=rf"train\.json, '2\.jpg'\[1\]: {message}"):
        Relations(graphs(tmp_path, triple(HAT, 0, MAN), entry))


def test_visual_genomes_raw_objects_are_refused(tmp_path):
    write(graphs(tmp_path) / "objects.json", [{"image_id": 1, "objects": []}])
    with pytest.raises(bf.FormatError, match=r"objects\.json: it must hold a list of names"):
        Relations(tmp_path)
