"""Shared by the generative examples."""

import torch
from PIL import Image


def save_sheet(images: torch.Tensor, path: str, columns: int = 8) -> None:
    """Write grey images (N, H, W, 1) on the scale 0..1 side by side into one file."""
    rows = [torch.cat(list(row), dim=1) for row in images[..., 0].split(columns)]
    Image.fromarray((255 * torch.cat(rows).clamp(0, 1)).round().byte().numpy()).save(path)
    print(f"wrote {path}")
