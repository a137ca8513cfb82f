from harness import serve

import batchfeed as bf


def start(threads, videos, frames, stride, batch_size):
    source = bf.sources.Videos(videos, frames, stride)
    source = bf.sources.Subset(source, list(range(min(len(source), 200))) * 100)
    options = {"batch_size": batch_size, "shuffle": True, "epochs": None, "workers": threads}
    for (clips,) in bf.Loader(source, bf.recipes.video_train(224), keys=("video",), **options):
        yield len(clips)


if __name__ == "__main__":
    serve(start, bf.__version__)
