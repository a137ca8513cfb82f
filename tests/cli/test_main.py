"""What all commands have in common."""

import argparse
import os
import pty
from contextlib import suppress

import numpy as np
import pytest
from support.annotations import picture, write
from support.commands import complaint, report, started, text
from support.images import encode, write_folder

from batchfeed.cli import _parser, main

(COMMANDS,) = [a.choices for a in _parser()._actions if isinstance(a, argparse._SubParsersAction)]
READERS = ["run", "inspect", "check", "preview", "stats"]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.mark.parametrize("command", COMMANDS)
def test_help_explains_every_argument(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "--json" in capsys.readouterr().out
    assert [action.dest for action in COMMANDS[command]._actions if not action.help] == []


def test_without_a_command_all_are_listed(capsys):
    assert main([]) == 2
    listed = capsys.readouterr().err
    assert all(name in listed for name in [*READERS, "cache", "convert"])


@pytest.mark.parametrize("command", READERS)
def test_a_mistake_gets_one_line(command, photos, tmp_path, capsys):
    write(tmp_path / "notes.doc", "text")
    for arguments, words in [
        ([], "required: PATH"),
        ([tmp_path / "nowhere"], f"No such file: {tmp_path}/nowhere"),
        ([tmp_path], "found 1 file (notes.doc)"),
        ([photos, "--split", "val"], "No split 'val' (it has none)"),
        ([photos, "-O", "colour=3"], "the option colour does not apply to"),
        ([photos, "-O", "classes=3"], ""),
        ([photos, "-O", "max_pixels=many"], "max_pixels must be"),
        ([photos, "-O", "binary"], "expected NAME=VALUE"),
        ([photos, "--fast\x1b[2J"], r"--fast\x1b[2J"),
    ]:
        assert words in complaint(capsys, command, *arguments)


@pytest.mark.parametrize("command", READERS)
def test_a_folder_can_be_a_split(command, tmp_path, capsys):
    write_folder(tmp_path / "train", 6)
    write_folder(tmp_path / "val", 3)
    assert f"3 files in {tmp_path}/val" in str(report(capsys, command, tmp_path, "--split", "val"))


def test_options_reach_the_source(tmp_path, capsys):
    for name in "abc":
        picture(tmp_path / name / "1.jpg", 10, 20, orientation=6)
    found = report(capsys, "inspect", tmp_path, "--mode", "gray", "-O", "classes=['c','a']")
    assert found["fields"]["image"]["shape"] == [20, 10, 1]
    assert [entry["name"] for entry in found["classes"]["counts"]] == ["c", "a"]
    assert report(capsys, "inspect", tmp_path, "--no-exif")["fields"]["image"]["shape"][0] == 10


def test_advice_is_put_in_the_commands_terms(tmp_path, capsys):
    for name in "ab":
        picture(tmp_path / "images" / f"{name}.jpg", 4, 4)
    write(tmp_path / "masks" / "a.png", encode(np.eye(4, dtype=np.uint8), "PNG"))
    assert complaint(capsys, "stats", tmp_path).endswith("(here: -O missing=skip)")
    assert report(capsys, "stats", tmp_path, "-O", "missing=skip")["images"] == 1


def test_names_are_printed_as_text(tmp_path, capsys):
    name = "[red]\x1b[31m{0}%s\n\u202e"
    picture(tmp_path / name / "1.jpg")
    write(tmp_path / name / "2.jpg", b"broken")
    shown = r"[red]\x1b[31m{0}%s\n\u202e"
    assert shown in text(capsys, "inspect", tmp_path)
    assert shown in text(capsys, "check", tmp_path, status=1)
    assert shown in complaint(capsys, "run", tmp_path)
    assert shown in complaint(capsys, "preview", tmp_path)
    assert report(capsys, "inspect", tmp_path)["classes"]["counts"][0]["name"] == name


def test_a_pipe_gets_the_result_alone_in_any_encoding(tmp_path):
    picture(tmp_path / "猫" / "1.jpg")
    with started("inspect", tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}) as process:
        out, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (0, b"")
    assert rb"\u732b" in out
    assert b"\x1b" not in out


def test_a_reader_that_leaves_causes_no_noise(photos):
    with started("inspect", photos) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_a_terminal_gets_progress(photos):
    ours, theirs = pty.openpty()
    with started("check", photos, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        drawn = b""
        with suppress(OSError):  # Linux ends a terminal with an error
            while piece := os.read(ours, 4096):
                drawn += piece
        os.close(ours)
        assert process.stdout.read() == b"checked 21 samples: 0 faults, 0 notices\n"
    assert b"21/21" in drawn


def test_mistakes_with_the_shell(photos, capsys):
    assert "3 paths are given, not one; quote" in complaint(capsys, "inspect", *photos.iterdir())
    assert "unrecognized arguments: --fast" in complaint(capsys, "inspect", photos, "--fast")
    assert complaint(capsys, "inspect", "") == "batchfeed: error: The path is empty"
    assert "classes must be a list" in complaint(capsys, "inspect", photos, "-O", "classes=3")
