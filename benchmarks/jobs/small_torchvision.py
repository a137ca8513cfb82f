import torch
import torchvision
from harness import serve
from torchvision import transforms


def start(threads, root, batch_size):
    torch.set_num_threads(1)
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    loader = torch.utils.data.DataLoader(
        torchvision.datasets.FashionMNIST(root, transform=transform),
        batch_size,
        shuffle=True,
        num_workers=threads,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    while True:
        for images, _ in loader:
            yield len(images)


if __name__ == "__main__":
    serve(start, torchvision.__version__)
