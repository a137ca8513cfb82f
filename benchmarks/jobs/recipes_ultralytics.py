"""Ultralytics' training loader, as its trainer builds it, with every setting at its default."""

import os
import tempfile

from harness import serve


def start(threads, folder, job, batch_size):
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset
    from ultralytics.utils import YAML

    settings = get_cfg(overrides={"task": "detect" if job == "boxes" else "segment"})
    data = {**YAML.load(f"{folder}/{job}/data.yaml"), "channels": 3}
    data["names"] = dict(enumerate(data["names"]))
    dataset = build_yolo_dataset(settings, f"{folder}/{job}/images/train", batch_size, data)
    loader = build_dataloader(dataset, batch_size, threads)
    while True:
        for batch in loader:
            yield len(batch["img"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as settings_folder:
        os.environ.update(
            YOLO_OFFLINE="true", YOLO_CONFIG_DIR=settings_folder, YOLO_AUTOINSTALL="false"
        )
        import ultralytics

        ultralytics.settings.update(sync=False)
        serve(start, ultralytics.__version__)
