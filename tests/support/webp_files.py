"""Lossy WebP files with what Pillow's encoder never writes."""

import re
import struct
from pathlib import Path

TABLES = (Path(__file__).parents[2] / "native/webp/tables.h").read_text()
# Only for writing; if these were wrong, the core would misread Pillow's own files.
KEEPING_CHANCES = [int(n) for n in re.findall(r"(\d+),", TABLES.split("kKeepingChances")[1])]


def riff(*chunks):
    """A file from pairs of a name and a body."""
    body = b"".join(
        name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2) for name, data in chunks
    )
    return b"RIFF" + struct.pack("<I", 4 + len(body)) + b"WEBP" + body


def extension(flags, height, width):
    sides = (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
    return b"VP8X", struct.pack("<I", flags) + sides


class Partition:
    """VP8's arithmetic coding, in one long integer."""

    def __init__(self, rng):
        self.rng, self.low, self.range, self.bits = rng, 0, 255, 8

    def put(self, bit, chance=128):
        split = 1 + ((self.range - 1) * chance >> 8)
        self.low, self.range = (self.low + split, self.range - split) if bit else (self.low, split)
        shift = 8 - self.range.bit_length()
        self.low, self.range, self.bits = self.low << shift, self.range << shift, self.bits + shift
        return bit

    def flag(self, likelihood=0.5):
        return self.put(self.rng.random() < likelihood)

    def number(self, bits, limit=None):
        value = int(self.rng.integers(limit or 1 << bits))
        for place in reversed(range(bits)):
            self.put(value >> place & 1)
        return value

    def optional(self, count, bits, limit=None, signed=True):
        for _ in range(count):
            if self.flag():
                self.number(bits, limit)
                if signed:
                    self.flag()

    def finished(self, size):
        """With `size` random bytes after it, which decode to something whatever they are."""
        head = (self.low << -self.bits % 8).to_bytes((self.bits + 7) // 8, "big")
        return head + self.rng.bytes(size)


def random_stream(rng, largest=90):
    """Any segments, filter and partitions, around random predictions and coefficients."""
    height, width = map(int, rng.integers(1, largest, 2))
    rows, columns = -(-height // 16), -(-width // 16)
    header = Partition(rng)
    header.number(2)
    if header.flag():  # segments
        has_map = header.flag(0.8)
        if header.flag(0.8):
            header.flag()
            header.optional(4, 7, limit=10)
            header.optional(4, 6)
        header.optional(3 * has_map, 8, signed=False)
    header.flag(0.3)  # the simple filter
    header.number(6)
    header.number(3)
    if header.flag() and header.flag(0.8):
        header.optional(8, 6, limit=20)
    count = 1 << header.number(2)
    header.number(7, limit=8)  # coarser steps would overflow, which no specification covers
    header.optional(5, 4)
    header.flag()
    for chance in KEEPING_CHANCES:
        header.put(0, chance)
    header.optional(1, 8, signed=False)

    first = header.finished(20 * rows * columns)
    sizes = [400 * columns * len(range(i, rows, count)) for i in range(count)]
    partitions = [Partition(rng).finished(size) for size in sizes]
    frame = [
        (len(first) << 5 | 0x10 | int(rng.integers(4)) << 1).to_bytes(3, "little"),
        b"\x9d\x01\x2a" + struct.pack("<HH", width, height),
        first,
        *(len(partition).to_bytes(3, "little") for partition in partitions[:-1]),
        *partitions,
    ]
    return riff((b"VP8 ", b"".join(frame)))
