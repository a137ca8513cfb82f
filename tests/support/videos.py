"""Generated videos, and the plain sequential decode that clips are compared with."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image


def moving(count, height=48, width=64, seed=0):
    """Frames that all differ, and move enough for a codec to predict one from another."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    scene = np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))
    frames = np.stack([np.roll(scene, (number // 3, number), (0, 1)) for number in range(count)])
    frames[:, :8, :8] = (np.arange(count) * 5 % 256)[:, None, None, None]
    return frames


def write_video(
    path, frames, codec="libx264", times=None, muxing=None, turn=0, mirror=False, **options
):
    """`times` count in 1/25 s. `options` go to the encoder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=muxing or {}) as container:
        stream = container.add_stream(codec, 25, {k: str(v) for k, v in options.items()})
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        if turn or mirror:
            stream.set_display_rotation(turn, hflip=mirror)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number if times is None else int(times[number])
            frame.time_base = Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def sequential(path, format="rgb24"):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format=format) for frame in container.decode(video=0)])


def write_frames(folder, frames, pattern="img_{:05d}.png", first=1):
    folder.mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(frames, first):
        Image.fromarray(pixels).save(folder / pattern.format(number))
    return folder
