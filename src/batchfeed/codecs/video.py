"""Any frames of a video file, through PyAV, exactly as a decode from its start gives them.

Timestamps cannot name frames: they may be absent, uneven or in another order. So each packet goes
to the decoder stamped with its own number, which comes back on its frame, and a table that is
made once for each file says which packet gives which frame.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from types import ModuleType
from typing import Any

import numpy as np

from batchfeed.codecs.clips import Footage
from batchfeed.codecs.containers import check_whole
from batchfeed.codecs.decoding import Decoding, Stored, in_mode, upright
from batchfeed.core import checks
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array, Integers
from batchfeed.storage.derived import derived
from batchfeed.storage.files import open_binary, version_of

EXTENSIONS = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".h265", ".hevc", ".y4m"),
)
# Playlists are left out, as FFmpeg would open whatever they name.
_DEMUXERS = "mov,matroska,avi,flv,asf,ogg,mpeg,mpegts,mpegvideo,m4v,h264,hevc,yuv4mpegpipe,gif"
# With these, each packet is one frame, and its timestamp says when it is shown.
_TIMED_DEMUXERS = ("mov", "matroska", "mpegts", "flv")
_PLAIN_CODECS = ("h264", "hevc", "vp9", "av1", "mpeg4", "mpeg2video", "mjpeg", "prores", "ffv1")
_DEMUXERS_WITH_HEADERS, _SELF_DESCRIBING_CODECS = (
    ("mov", "matroska"),
    ("h264", "hevc", "vp9", "av1"),
)
_PLACEHOLDER_BYTES = 19  # an MPEG-4 packet this small may hold no frame
_FRAMES_TRIED = 3  # to check a table that was made from timestamps
_WORTH_A_SEEK = 8  # frames that it must save
_INTRA = 1  # AV_PICTURE_TYPE_I
_NONE = np.iinfo(np.int64).min


def pyav() -> ModuleType:
    return checks.optional_module("av", "video", "reading videos")


@contextmanager
def _opened(path: str, surveying: bool = False, probed: Sequence[int] = ()) -> Iterator[Any]:
    """The file's video stream.

    Opening decodes frames to learn about the streams, unless `probed` has what `_probed` gave.
    """
    av, options = pyav(), {"format_whitelist": _DEMUXERS}
    if probed:
        options |= {"probesize": "32", "codec_whitelist": "none"}
    with open_binary(path) as file:
        if not file.read(1):
            raise FormatError("it is empty")
        if surveying:
            check_whole(file)
        file.seek(0)
        try:
            with av.open(file, container_options=options, metadata_errors="ignore") as container:
                streams = container.streams
                stream = streams[probed[0]] if probed else streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise FormatError("it has no video stream that FFmpeg can decode")
                stream.codec_context.thread_count = 1  # clips are decoded side by side
                if probed:
                    stream.codec_context.reorder_depth = probed[1]
                yield stream
        except av.FFmpegError as error:
            # A demuxer that cannot allocate has met an absurd length, not a full machine.
            if isinstance(error, MemoryError) and not surveying:
                raise
            raise FormatError(f"FFmpeg cannot decode it as a video: {error.strerror}") from error


def _probed(stream: Any) -> list[int]:
    """A stream's number and its decoder's delay; nothing, if opening finds out more than those."""
    is_plain = stream.codec_context.codec.canonical_name in _SELF_DESCRIBING_CODECS
    if is_plain and _demuxer(stream) in _DEMUXERS_WITH_HEADERS:
        return [stream.index, stream.codec_context.reorder_depth]
    return []


def _demuxer(stream: Any) -> str:
    return str(stream.container.format.name.partition(",")[0])


def _packets(stream: Any) -> Iterator[Any]:
    return (packet for packet in stream.container.demux(stream) if packet.size)


def _frames(
    stream: Any, packets: Iterable[Any], first: int = 0, needed: set[int] | None = None
) -> Iterator[tuple[int, Any]]:
    """Each frame, after its packet's number. Those of packets not `needed` may be left out."""
    decoder = stream.codec_context
    # Only in H.264 is a frame that is marked as no reference certain to be none.
    needed = needed if decoder.name == "h264" else None
    for number, packet in enumerate(chain(packets, [None]), first):
        if packet is not None:
            packet.pts, packet.dts = number, None
        if needed is not None:
            decoder.skip_frame = "DEFAULT" if number in needed else "NONREF"
        for frame in decoder.decode(packet):
            yield (-1 if frame.pts is None else frame.pts), frame


def _survey(path: str, decoding: Decoding) -> dict[str, Array]:
    """The packet of each frame; and each keyframe's number, pts, dts, position and size."""
    with _opened(path, surveying=True) as stream:
        if stream.width and stream.height:
            decoding.check_size(stream.height, stream.width)
        rows = [
            (p.pts, p.dts, p.pos, p.size, p.is_keyframe, p.is_discard) for p in _packets(stream)
        ]
        table = np.array([[_NONE if v is None else v for v in row] for row in rows], np.int64)
        table = table.reshape(-1, 6)
        packets = _order_by_time(stream, table)
    with _opened(path) as stream:
        probed = np.array(_probed(stream), np.int64)
        frames = _frames(stream, _packets(stream))
        head = list(islice(frames, _FRAMES_TRIED))
        if not head:
            raise FormatError("it has no frames")
        shown = [number for number, _ in head]
        if packets is None or shown != packets[:_FRAMES_TRIED].tolist():
            packets = np.array(shown + [number for number, _ in frames], np.int64)
    first = head[0][1]
    is_key = np.append(table[:, 4], 0)[packets] > 0
    if len(np.unique(packets)) < len(packets) or packets.min() < 0:
        is_key[:] = False  # frames can only be told apart by counting them
    keys = np.column_stack([np.flatnonzero(is_key), table[packets[is_key], :4]])
    form = np.array([first.height, first.width, _orientation(first)])
    return {"packets": packets, "keys": keys, "form": form, "probed": probed}


def _orientation(frame: Any) -> int:
    """What the display matrix does, as EXIF numbers it; 0 if that is no quarter turn or mirror."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    # A pixel at (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    transposed = abs(b) > abs(a)
    across, down, rest = (c, b, a) if transposed else (a, d, b)
    if abs(rest) > abs(b if transposed else a) / 57:  # over a degree
        return 0
    return int(((1, 2), (4, 3))[down < 0][across < 0] + 4 * transposed)


@functools.cache
def _has_alpha(pixel_format: str) -> bool:
    return any(part.is_alpha for part in pyav().VideoFormat(pixel_format).components)


def _order_by_time(stream: Any, table: Integers) -> Integers | None:
    """The packet of each frame, where that is known without decoding."""
    times, _, _, sizes, is_key, is_hidden = table.T
    demuxer, decoder = _demuxer(stream), stream.codec_context
    codec = decoder.codec.canonical_name
    if (
        not len(table)
        or codec not in _PLAIN_CODECS
        or (demuxer not in _TIMED_DEMUXERS and (demuxer != "avi" or decoder.has_b_frames))
        or (codec == "mpeg4" and sizes.min() <= _PLACEHOLDER_BYTES)
        or not is_key[0]
        or times.min() == _NONE
        or len(np.unique(times)) < len(times)
    ):
        return None
    order = np.argsort(times)
    # Timestamps that start again, as in joined files, move a packet further than any codec does.
    if np.abs(order - np.arange(len(order))).max() > 32:
        return None
    # Nothing that is decoded before a keyframe is shown after it.
    if (times < np.maximum.accumulate(times))[is_key > 0].any():
        return None
    return np.asarray(order[is_hidden[order] == 0])


@functools.lru_cache(maxsize=256)
def _table(path: str, version: tuple[int, int], decoding: Decoding) -> dict[str, Array]:
    stamp = [*version, pyav().library_versions]
    table = derived("video-3", path, stamp, lambda: _survey(path, decoding))
    return {name: np.array(values) for name, values in table.items()}


class VideoFile(Footage):
    """A video file. Making one reads its table, from the cache after the first time."""

    name: str

    def __init__(self, path: str, decoding: Decoding) -> None:
        table = _table(path, version_of(path), decoding)
        self._packets, self._keys = table["packets"], table["keys"]
        self._probed = table["probed"].tolist()
        height, width, orientation = table["form"].tolist()
        decoding.check_size(height, width)
        self._stored = (height, width)
        self._orientation = orientation if decoding.exif else 1
        if not self._orientation:
            raise FormatError("it is to be shown at a slant; rotate=False gives the stored frames")
        self._decoding = decoding
        self.name, self.length = path, len(self._packets)
        self.size = (width, height) if self._orientation > 4 else (height, width)

    def decode(self, numbers: Integers) -> Array:
        form, channels = ("gray", 1) if self._decoding.mode == "gray" else ("rgb24", 3)
        pixels = np.empty((len(numbers), *self.size, channels), np.uint8)
        converter = pyav().video.reformatter.VideoReformatter()
        missing = dict(zip(numbers.tolist(), pixels, strict=True))

        def keep(number: int, frame: Any) -> None:
            if frame.is_corrupt:
                raise FormatError(f"frame {number} is damaged")
            if (frame.height, frame.width) != self._stored:
                sizes = f"{frame.width}x{frame.height}", "{1}x{0}".format(*self._stored)
                raise FormatError(f"frame {number} is {sizes[0]}, but the first is {sizes[1]}")
            if _has_alpha(frame.format.name):
                plain = converter.reformat(frame, format="rgba", threads=1).to_ndarray()
                shown = in_mode(Stored(plain), self._decoding)
            else:
                shown = np.atleast_3d(
                    converter.reformat(frame, format=form, threads=1).to_ndarray()
                )
            missing.pop(number)[...] = upright(shown, self._orientation)

        # Not every format can seek. What a seek fails to give is decoded the long way.
        with suppress(FormatError), _opened(self.name, probed=self._probed) as stream:
            for key, run in self._runs(numbers):
                for number, frame in self._from_key(stream, key, run):
                    keep(number, frame)
        if missing:
            with _opened(self.name) as stream:
                for number, frame in self._from_start(stream, max(missing)):
                    if number in missing:
                        keep(number, frame)
        return pixels

    def _runs(self, numbers: Integers) -> Iterator[tuple[int, Integers]]:
        """The frames in groups, each with the keyframe to start from: -1 for the file's start."""
        if len(self._keys):
            keys = np.searchsorted(self._keys[:, 0], numbers, "right") - 1
            saved = self._keys[keys[1:], 0] - numbers[:-1]
            starts = np.flatnonzero((keys[1:] >= 0) & (saved > _WORTH_A_SEEK)) + 1
            yield from zip(keys[[0, *starts]].tolist(), np.split(numbers, starts), strict=True)

    def _from_key(self, stream: Any, key: int, run: Integers) -> Iterator[tuple[int, Any]]:
        first = int(self._packets[self._keys[key, 0]]) if key >= 0 else 0
        packets = self._seek(stream, key) if first else _packets(stream)
        wanted = dict(zip(self._packets[run].tolist(), run.tolist(), strict=True))
        needed = islice(packets, max(wanted) + 1 - first)
        is_sound = not first
        for packet, frame in _frames(stream, needed, first, {first, *wanted}):
            # A stream that refreshes a stripe at a time marks predicted frames as keyframes.
            is_sound |= packet == first and frame.pict_type == _INTRA
            if frame.is_corrupt or (packet in wanted and not is_sound):
                raise FormatError("the clip may depend on a frame that is damaged or missing")
            if packet in wanted:
                yield wanted.pop(packet), frame

    def _seek(self, stream: Any, key: int) -> Iterator[Any]:
        """The packets from a keyframe on. Demuxers seek by either timestamp, and may overshoot."""
        _, _, _, position, size = self._keys[key].tolist()
        times = self._keys[max(key - 1, 0) : key + 1, 1:3].ravel().tolist()
        for time in sorted(set(times) - {_NONE}, reverse=True) if position != _NONE else ():
            stream.container.seek(time, stream=stream)
            packets = _packets(stream)
            for packet in packets:
                if (packet.pos, packet.size) == (position, size):
                    return chain([packet], packets)
                if packet.pos is not None and packet.pos > position:
                    break
        raise FormatError("the keyframe cannot be found")

    def _from_start(self, stream: Any, last: int) -> Iterator[tuple[int, Any]]:
        frames = _frames(stream, _packets(stream))
        for number, expected in enumerate(self._packets[: last + 1].tolist()):
            packet, frame = next(frames, (None, None))
            if packet != expected or frame is None or frame.is_corrupt:
                raise FormatError(f"frame {number} of {self.length} is damaged")
            yield number, frame
