import csv

import pytest

import batchfeed as bf
from batchfeed.sources.delimited import read_rows

NAMES = {
    "cp1251": [["кот", "дуб"], ["кошка", "собака"], ["ёж", "Берёза"], ["брак", "dog"]],
    "cp1252": [["café", "thé"], ["maçã", "piña"], ["Größe", "Bär"], ["potter\u2019s", "5€"]],
    "cp1250": [["żółw", "niedźwiedź"], ["kočka", "medvěd"]],
    "cp1253": [["γάτα", "σκύλος"]],
    "shift_jis": [["良品", "不良品"], ["ねこ", "りんご"]],
    "gbk": [["正常", "划痕"], ["汽车", "飞机"]],
    "cp949": [["고양이", "자동차"]],
}
NAMES |= {
    encoding: [*NAMES["cp1251"], *NAMES["cp1252"], ["猫", "§¶"]]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")
}


@pytest.mark.parametrize("rows", [2, 500])
@pytest.mark.parametrize("encoding", NAMES)
def test_names_come_out_as_they_were_typed(tmp_path, encoding, rows):
    for names in NAMES[encoding]:
        cells = [["id", "label"], *([f"train/IMG_{i}.jpg", names[i % 2]] for i in range(rows))]
        (tmp_path / "t.csv").write_bytes("\r\n".join(map(";".join, cells)).encode(encoding))
        assert [row.cells for row in read_rows(str(tmp_path / "t.csv"))] == cells


def test_encoding_overrules(tmp_path):
    path = tmp_path / "t.csv"
    path.write_bytes("a,żółw\n".encode("cp1250"))
    assert read_rows(str(path), "cp1250")[0].cells == ["a", "żółw"]
    with pytest.raises(bf.FormatError, match="not text in utf-8"):
        read_rows(str(path), "utf-8")
    path.write_bytes("a,b\n".encode("utf-16-le"))
    with pytest.raises(bf.FormatError, match="`encoding`"):
        read_rows(str(path))


@pytest.mark.parametrize("text", ['a,b\nc,"d', 'a,b\nc,"d\ne,f\n', 'a,b\nc,"d\ne,"f"\ng,h\n'])
def test_a_stray_quotation_mark_swallows_no_row(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(bf.FormatError, match="line 2: a cell's quotation marks"):
        read_rows(str(tmp_path / "t.csv"))


def test_long_cells_leave_the_limit_of_the_csv_module_alone(tmp_path):
    limit = csv.field_size_limit()
    (tmp_path / "t.csv").write_text("a," + "1" * (limit + 1))
    assert len(read_rows(str(tmp_path / "t.csv"))[0].cells[1]) == limit + 1
    assert csv.field_size_limit() == limit


def test_a_name_far_down_a_table_decides_its_encoding(tmp_path):
    (tmp_path / "t.csv").write_bytes(
        ("a" * 999 + ",\n").encode() * 300 + "b,кошка".encode("cp1251")
    )
    assert read_rows(str(tmp_path / "t.csv"))[-1].cells == ["b", "кошка"]
