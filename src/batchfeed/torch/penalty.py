"""The gradient penalty of WGAN-GP."""

from __future__ import annotations

from collections.abc import Callable

import torch

from batchfeed.core import checks


def gradient_penalty(
    critic: Callable[[torch.Tensor], torch.Tensor],
    real: torch.Tensor,
    fake: torch.Tensor,
    weight: float = 10.0,
    *,
    generator: torch.Generator | None = None,
) -> torch.Tensor:
    """The WGAN-GP term: `weight` times the mean of (|gradient of the critic| - 1) squared.

    The gradient is taken at a random point between each real sample and its fake one, and its norm
    over all axes but the first. The result trains the critic only: nothing flows into `real` or
    `fake`.

    Args:
        critic: Scores a batch, each sample by itself (so without batch normalisation). Several
            scores for one sample are added up.
        real, fake: Batches of one shape, with any number of axes.
        weight: The paper's lambda.
        generator: Draws the mixing weights; by default PyTorch's own, which `manual_seed` sets.
    """
    weight = checks.number("weight", weight, 0)
    if real.shape != fake.shape or not real.ndim or not len(real):
        raise ValueError(
            f"real and fake must be batches of one shape, not {tuple(real.shape)} and "
            f"{tuple(fake.shape)}; for a short last batch, generate len(real) samples"
        )
    if not (real.is_floating_point() and fake.is_floating_point()):
        raise TypeError(f"real and fake must be floats, not {real.dtype} and {fake.dtype}")
    for layer in critic.modules() if isinstance(critic, torch.nn.Module) else ():
        if layer.training and "BatchNorm" in (name := type(layer).__name__):
            raise ValueError(
                f"the critic's {name} mixes the samples of a batch, so the penalty would not be "
                "that of each sample; use LayerNorm or GroupNorm"
            )
    count = len(real)
    device = real.device if generator is None else generator.device
    share = torch.rand(count, *[1] * (real.ndim - 1), generator=generator, device=device).to(real)
    with torch.enable_grad():
        mixed = (share * real + (1 - share) * fake).detach().requires_grad_()
        scores = critic(mixed)
        if not scores.ndim or len(scores) != count:
            raise ValueError(
                f"the critic must score each of the {count} samples, but it returned the shape "
                f"{tuple(scores.shape)}"
            )
        (gradient,) = torch.autograd.grad(scores.sum(), mixed, create_graph=True)
    norms = torch.linalg.vector_norm(gradient.reshape(count, -1), dim=1)
    return weight * (norms - 1).square().mean()
