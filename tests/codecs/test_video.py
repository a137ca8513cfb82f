"""Whatever frames are asked for equal those of a sequential decode, and few others are decoded."""

import av
import numpy as np
import pytest
from support.images import distance, noise, on_white
from support.videos import moving, sequential, write_video

import batchfeed as bf
from batchfeed.codecs import video
from batchfeed.codecs.decoding import Decoding

COUNT = 60
UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 9, COUNT))
X264 = {"g": 12, "bf": 3, "x264-params": "b-adapt=0:scenecut=0"}
X265 = "keyint=12:bframes=3:b-adapt=0:log-level=none:pools=none"
CASES = {
    "b-frames.mp4": X264,
    "b-frames.mkv": X264,
    "b-frames.ts": X264,
    "b-frames.flv": X264,
    "b-frames.avi": X264,
    "bare.h264": X264,
    "open-gop.mp4": X264 | {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"},
    "intra-refresh.mp4": {"g": 12, "bf": 0, "x264-params": "intra-refresh=1"},
    "interlaced.ts": X264 | {"x264-params": "interlaced=1:scenecut=0"},
    "late-start.mp4": X264 | {"times": np.arange(COUNT) + 1003},
    "late-start.ts": X264 | {"times": np.arange(COUNT) + 90001},
    "edit-list.mp4": X264 | {"times": np.arange(COUNT) - 5},
    "uneven.mp4": X264 | {"times": UNEVEN},
    "uneven.mkv": X264 | {"times": UNEVEN + 7},
    "fragments.mp4": X264 | {"muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "bt709.mp4": X264 | {"colorspace": "bt709", "color_range": "pc"},
    "bt709.webm": {"codec": "libvpx-vp9", "g": 12, "cpu-used": 8, "colorspace": "bt709"},
    "hevc.mp4": {"codec": "libx265", "x265-params": X265},
    "mpeg4.avi": {"codec": "mpeg4", "g": 12},
    "mpeg4-b-frames.avi": {"codec": "mpeg4", "g": 12, "bf": 2},
    "mpeg4-b-frames.mp4": {"codec": "mpeg4", "g": 12, "bf": 2},
    "mpeg4-uneven.avi": {"codec": "mpeg4", "g": 12, "times": UNEVEN},
    "mpeg2.mpg": {"codec": "mpeg2video", "g": 12, "bf": 2},
    "mpeg2.ts": {"codec": "mpeg2video", "g": 12, "bf": 2},
    "vp8.webm": {"codec": "libvpx", "g": 12, "auto-alt-ref": 1, "lag-in-frames": 8},
    "vp9.webm": {"codec": "libvpx-vp9", "g": 12, "cpu-used": 8},
    "mjpeg.avi": {"codec": "mjpeg"},
}
WITHOUT_SEEKING = ("bare.h264", "intra-refresh.mp4", "mpeg2.mpg")


def check_every_window(path, step=1):
    whole, file = sequential(path), video.VideoFile(str(path), Decoding())
    assert file.length == len(whole)
    windows = [np.arange(start, len(whole))[:5:2] for start in range(0, len(whole), step)]
    for numbers in [*windows, np.arange(len(whole)), np.arange(1, len(whole), 25)]:
        assert np.array_equal(file.decode(numbers), whole[numbers]), numbers


@pytest.fixture
def decoded(monkeypatch):
    """The packet of every frame that comes out of a decoder."""
    seen, frames = [], video._frames

    def counting(*arguments):
        for packet, frame in frames(*arguments):
            seen.append(packet)
            yield packet, frame

    monkeypatch.setattr(video, "_frames", counting)
    return seen


@pytest.mark.parametrize("name", CASES)
def test_every_window_equals_a_sequential_decode(tmp_path, name, decoded):
    path = write_video(tmp_path / name, moving(COUNT), **CASES[name])
    check_every_window(path, 1 if "b-frames" in name or "gop" in name else 4)
    decoded.clear()
    video.VideoFile(str(path), Decoding()).decode(np.arange(50, 53))
    assert len(decoded) <= 16 or name in WITHOUT_SEEKING


@pytest.mark.parametrize("name", ["part_0.mp4", "v_BaseballPitch_g01_c01.avi"])
def test_real_videos(data, name):
    check_every_window(data / "video" / name, 3)


def test_streams_that_start_between_keyframes_or_are_joined(tmp_path):
    data = write_video(tmp_path / "a.ts", moving(COUNT), **X264).read_bytes()
    (tmp_path / "late.ts").write_bytes(data[: 188 * 3] + data[len(data) // 188 // 3 * 188 :])
    other = write_video(tmp_path / "b.ts", moving(30, seed=1), **X264).read_bytes()
    (tmp_path / "joined.ts").write_bytes(data + other)
    check_every_window(tmp_path / "late.ts")
    check_every_window(tmp_path / "joined.ts")


def test_a_long_video_is_never_decoded_whole(tmp_path, cache, decoded):
    path = write_video(tmp_path / "a.mp4", moving(400), **X264)
    numbers = np.array([100, 101, 390])
    clip = video.VideoFile(str(path), Decoding()).decode(numbers)
    assert np.array_equal(clip, sequential(path)[numbers])
    assert len(decoded) < 20


def test_the_table_is_cached_until_the_file_changes(tmp_path, cache, decoded):
    path = write_video(tmp_path / "a.mp4", moving(9))
    assert video.VideoFile(str(path), Decoding()).length == 9
    decoded.clear()
    assert video.VideoFile(str(path), Decoding()).length == 9
    assert decoded == []
    write_video(path, moving(14))
    assert video.VideoFile(str(path), Decoding()).length == 14
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_file_that_is_cut_off_is_refused(tmp_path, name):
    muxing = {"movflags": "faststart"} if name == "a.mp4" else None
    path = write_video(tmp_path / name, moving(COUNT), muxing=muxing, **X264)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(bf.FormatError, match="cut off"):
        video.VideoFile(str(path), Decoding())


def test_damage_fails_only_the_clips_that_depend_on_it(tmp_path):
    path = write_video(tmp_path / "a.mp4", moving(COUNT), **X264)
    whole, data = sequential(path), bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        key = [packet for packet in container.demux(video=0) if packet.is_keyframe][2]
    data[key.pos + key.size // 2 : key.pos + key.size] = b"\xff" * (key.size - key.size // 2)
    path.write_bytes(data)
    file = video.VideoFile(str(path), Decoding())
    assert np.array_equal(file.decode(np.array([3, 50])), whole[[3, 50]])
    with pytest.raises(bf.FormatError, match=r"damaged|cannot decode"):
        file.decode(np.array([28, 29]))


def test_an_absurd_length_is_the_fault_of_the_file(tmp_path):
    data = bytearray(write_video(tmp_path / "a.mp4", moving(9)).read_bytes())
    data[data.index(b"stsz") + 24] = 0x30  # the third packet's size
    (tmp_path / "a.mp4").write_bytes(data)
    with pytest.raises(bf.FormatError):
        video.VideoFile(str(tmp_path / "a.mp4"), Decoding()).decode(np.arange(9))


def test_a_change_of_size_is_an_error(tmp_path):
    parts = [write_video(tmp_path / "a.h264", moving(5, side)).read_bytes() for side in (48, 32)]
    (tmp_path / "a.h264").write_bytes(b"".join(parts))
    with pytest.raises(bf.FormatError, match="frame 6 is 64x32, but the first is 64x48"):
        video.VideoFile(str(tmp_path / "a.h264"), Decoding()).decode(np.array([6]))


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "real.mp4", moving(5))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    with pytest.raises(bf.FormatError, match="cannot decode it as a video"):
        video.VideoFile(str(tmp_path / "list.mp4"), Decoding())


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_frames_follow_the_display_matrix(tmp_path, turn, mirror):
    """FFmpeg turns anticlockwise, and then mirrors."""
    path = write_video(tmp_path / "a.mov", moving(3), turn=turn, mirror=mirror)
    stored = sequential(path)
    shown = np.rot90(stored, turn // 90, axes=(1, 2))[:, :, :: -1 if mirror else 1]
    for exif, expected in ((True, shown), (False, stored)):
        file = video.VideoFile(str(path), Decoding(exif=exif))
        assert file.size == expected.shape[1:3]
        assert np.array_equal(file.decode(np.arange(3)), expected)


def test_a_slanted_video_is_refused(tmp_path):
    path = write_video(tmp_path / "a.mov", moving(3), turn=30)
    with pytest.raises(bf.FormatError, match="slant; rotate=False"):
        video.VideoFile(str(path), Decoding())


def one_frame(path, frame, codec, **settings):
    """The decode of a video of that one frame."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, width=16, height=16, pix_fmt=frame.format.name)
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return video.VideoFile(str(path), Decoding()).decode(np.arange(1))[0]


def test_transparent_frames_lie_on_white(tmp_path):
    rgba = noise(16, 16, 4)
    frame = av.VideoFrame.from_ndarray(rgba, "rgba")
    assert np.array_equal(one_frame(tmp_path / "a.mov", frame, "png"), on_white(rgba))


def test_ten_bit_frames_have_the_colours_that_they_declare(tmp_path):
    """Pure red, as BT.709 codes it in 10 bits."""
    frame = av.VideoFrame(16, 16, "yuv444p10le")
    for plane, level in zip(frame.planes, (250, 409, 960), strict=True):
        plane.update(np.full(plane.buffer_size // 2, level, "<u2").tobytes())
    pixels = one_frame(tmp_path / "a.mkv", frame, "ffv1", colorspace=1, color_range=1)
    assert distance(pixels[8, 8], [255, 0, 0]) <= 2
