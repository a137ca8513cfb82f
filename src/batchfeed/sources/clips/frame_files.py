"""Telling the frames in a folder apart: pictures, and the x and y of optical flow."""

from __future__ import annotations

import os
import re

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.storage import listing

# As in x_00001.jpg, flow_y_00001.jpg, 00001_x.jpg and clip-000001y.jpg.
_AXIS = re.compile(
    r"(?:^|[_-]|flow)([xyuv])[_-]?\d+\.\w+$|\d[_-]?(?:flow[_-]?)?([xyuv])\.\w+$", re.IGNORECASE
)
_AXES = {"x": "x", "u": "x", "y": "y", "v": "y"}
_DIGITS = re.compile(r"\d+")


def roles_of(folder: str) -> dict[str, list[str]]:
    """The folder's images under "video", "x" and "y", as far as it has them, in no order."""
    names = [name for name in listing.scan(folder)[1] if listing.has_extension(name, EXTENSIONS)]
    roles: dict[str, list[str]] = {}
    for name in names:
        found = _AXIS.search(name)
        role = _AXES[(found[1] or found[2]).lower()] if found else "video"
        roles.setdefault(role, []).append(name)
    # Without a partner, a letter is only part of a name.
    return roles if len(roles) != 1 else {"video": names}


def frames_of(folder: str) -> dict[str, list[str]]:
    """As `roles_of`, but checked, and each in the order of its numbers: 2 comes before 10."""
    roles = roles_of(folder)
    numbers: dict[str, list[tuple[int, ...]]] = {}
    for role, names in roles.items():
        series = {_DIGITS.sub("0", os.path.splitext(name)[0]): name for name in names}
        if len(series) > 1:
            one, other, *_ = series.values()
            raise FormatError(f"{one} and {other} are not frames of one numbered series")
        by_number: dict[tuple[int, ...], str] = {}
        for name in names:
            twin = by_number.setdefault(tuple(map(int, _DIGITS.findall(name))), name)
            if twin != name:
                raise FormatError(f"{twin} and {name} have the same number")
        numbers[role] = sorted(by_number)
        roles[role] = [by_number[number] for number in numbers[role]]
    for axis, partner in ("xy", "yx"):
        if lone := set(numbers.get(axis, ())).difference(numbers.get(partner, ())):
            name = roles[axis][numbers[axis].index(min(lone))]
            raise FormatError(f"{name} has no {partner} to go with it")
    return roles
