"""A DataLoader over a data set that seeks, decodes and resizes with OpenCV."""

import random

import cv2
import numpy as np
from harness import serve
from torch.utils.data import DataLoader, Dataset


class Clips(Dataset):
    def __init__(self, paths, frames, stride):
        self.paths, self.span, self.stride = paths, (frames - 1) * stride + 1, stride

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        path = self.paths[index % len(self.paths)]
        capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        slack = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)) - self.span
        capture.set(cv2.CAP_PROP_POS_FRAMES, random.randint(0, max(slack, 0)))
        side, frames = random.randint(256, 320), []
        for number in range(self.span):
            grabbed = capture.grab()
            if number % self.stride:
                continue
            if grabbed:
                frame = capture.retrieve()[1]
                scale = side / min(frame.shape[:2])
                frame = cv2.cvtColor(cv2.resize(frame, None, fx=scale, fy=scale), cv2.COLOR_BGR2RGB)
            frames.append(frame)
        top, left = (random.randint(0, length - 224) for length in frame.shape[:2])
        frames = [frame[top : top + 224, left : left + 224] for frame in frames]
        return np.stack([cv2.flip(f, 1) for f in frames] if random.random() < 0.5 else frames)


def start(threads, paths, frames, stride, batch_size):
    cv2.setNumThreads(1)
    for clips in DataLoader(Clips(paths, frames, stride), batch_size, num_workers=threads):
        yield len(clips)


if __name__ == "__main__":
    serve(start, cv2.__version__)
