"""A DataLoader over a data set that decodes with torchcodec, PyAV or OpenCV.

Each reader gives (T, H, W, 3) frames from a random start, with a short side of `side`, and scales
them in the quickest way that its library has.
"""

import importlib
import json
import random
import sys

import numpy as np
from harness import serve
from torch.utils.data import DataLoader, Dataset


def scaled(height, width, side):
    return [round(length * side / min(height, width)) for length in (height, width)]


def chosen(length, frames, stride):
    first = random.randint(0, max(length - (frames - 1) * stride - 1, 0))
    return [min(first + stride * n, length - 1) for n in range(frames)]


def read_torchcodec(path, frames, stride, side):
    from torch.nn.functional import interpolate
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, num_ffmpeg_threads=1, seek_mode="approximate")
    clip = decoder.get_frames_at(chosen(len(decoder), frames, stride)).data
    clip = interpolate(clip, scaled(*clip.shape[2:], side), mode="bilinear", antialias=True)
    return clip.permute(0, 2, 3, 1).numpy()


def read_av(path, frames, stride, side):
    import av

    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        height, width = scaled(stream.height, stream.width, side)
        ticks = 1 / (stream.average_rate * stream.time_base)
        numbers, found = chosen(stream.frames, frames, stride), []
        converter = av.video.reformatter.VideoReformatter()
        container.seek(int(numbers[0] * ticks), stream=stream)
        for frame in container.decode(stream):
            if (number := round(frame.pts / ticks)) in numbers:
                plain = converter.reformat(frame, width, height, "rgb24", threads=1)
                found.append(plain.to_ndarray())
            if number >= numbers[-1]:
                break
    return found + found[-1:] * (frames - len(found))


def read_cv2(path, frames, stride, side):
    import cv2

    cv2.setNumThreads(1)
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    numbers, found = chosen(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), frames, stride), []
    capture.set(cv2.CAP_PROP_POS_FRAMES, numbers[0])
    for number in range(numbers[0], numbers[-1] + 1):
        if capture.grab() and number in numbers:
            frame = capture.retrieve()[1]
            frame = cv2.resize(frame, scaled(*frame.shape[:2], side)[::-1])
            found.append(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    return found + found[-1:] * (frames - len(found))


class Clips(Dataset):
    def __init__(self, library, paths, frames, stride):
        self.read = {"torchcodec": read_torchcodec, "av": read_av, "cv2": read_cv2}[library]
        self.paths, self.shape = paths, (frames, stride)

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        import cv2

        path = self.paths[index % len(self.paths)]
        frames = self.read(path, *self.shape, random.randint(256, 320))
        top, left = (random.randint(0, length - 224) for length in frames[0].shape[:2])
        frames = [frame[top : top + 224, left : left + 224] for frame in frames]
        return np.stack([cv2.flip(f, 1) for f in frames] if random.random() < 0.5 else frames)


def start(threads, batch_size, **clips):
    for batch in DataLoader(Clips(**clips), batch_size, num_workers=threads):
        yield len(batch)


if __name__ == "__main__":
    serve(start, importlib.import_module(json.loads(sys.argv[1])["with"]["library"]).__version__)
