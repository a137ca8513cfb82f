"""Train a Wasserstein GAN with a gradient penalty on a small data set, and draw its samples."""

from __future__ import annotations

import argparse
from itertools import islice

import torch
from contact_sheet import save_sheet
from torch import nn

import batchfeed as bf
from batchfeed.torch import gradient_penalty

LATENT, HIDDEN, SIDE = 32, 256, 28
CRITIC_STEPS = 3  # for each step of the generator


def perceptron(inputs: int, outputs: int) -> list[nn.Module]:
    hidden = [nn.Linear(inputs, HIDDEN), nn.LeakyReLU(0.2), nn.Linear(HIDDEN, HIDDEN)]
    return [*hidden, nn.LeakyReLU(0.2), nn.Linear(HIDDEN, outputs)]


def sliced_distance(real: torch.Tensor, fake: torch.Tensor) -> float:
    """The Wasserstein distance along fixed random directions: a score that ignores the critic."""
    directions = torch.randn(SIDE * SIDE, 128, generator=torch.Generator().manual_seed(0)) / SIDE
    first, second = ((x.flatten(1) @ directions).sort(dim=0).values for x in (real, fake))
    return (first - second).abs().mean().item()


def main(argv: list[str] | None = None) -> list[float]:
    """Returns the distances between real and generated images, from the first step to the last."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="MNIST, Fashion-MNIST, USPS or Omniglot")
    parser.add_argument("--steps", type=int, default=3000, help="of the generator")
    parser.add_argument("--out", default="wgan_gp.png")
    arguments = parser.parse_args(argv)

    torch.manual_seed(0)
    source, ops = bf.open(arguments.data), bf.recipes.digits(size=SIDE)
    options = {"shuffle": True, "keys": ("image",), "output": "torch"}
    (reference,) = bf.Loader(source, ops, batch_size=2000, seed=1, **options).peek()
    batches = iter(bf.Loader(source, ops, batch_size=64, epochs=None, **options))
    image = nn.Unflatten(1, (1, SIDE, SIDE))
    generator = nn.Sequential(*perceptron(LATENT, SIDE * SIDE), nn.Tanh(), image)
    critic = nn.Sequential(nn.Flatten(), *perceptron(SIDE * SIDE, 1))
    improve_generator, improve_critic = (
        torch.optim.Adam(net.parameters(), 5e-4, betas=(0.5, 0.9)) for net in (generator, critic)
    )

    @torch.no_grad()
    def generate(count: int) -> torch.Tensor:
        return generator(torch.randn(count, LATENT))

    distances = []
    for step in range(arguments.steps + 1):
        if step % 500 == 0 or step == arguments.steps:
            distances.append(sliced_distance(reference, generate(len(reference))))
            print(f"step {step}: sliced Wasserstein distance {distances[-1]:.3f}")
        for (real,) in islice(batches, CRITIC_STEPS):
            fake = generate(len(real))  # an epoch's last batch is short
            gap = critic(real).mean() - critic(fake).mean()
            improve_critic.zero_grad()
            (gradient_penalty(critic, real, fake) - gap).backward()
            improve_critic.step()
        improve_generator.zero_grad()
        loss = -critic(generator(torch.randn(64, LATENT))).mean()
        loss.backward(inputs=list(generator.parameters()))
        improve_generator.step()
    save_sheet(generate(64).permute(0, 2, 3, 1) / 2 + 0.5, arguments.out)
    return distances


if __name__ == "__main__":
    main()
