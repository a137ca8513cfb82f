"""Train a variational autoencoder on a small data set, and draw some of its samples."""

from __future__ import annotations

import argparse
import math

import torch
from contact_sheet import save_sheet
from torch import nn
from torch.nn import functional

import batchfeed as bf

LATENT, HIDDEN = 20, 256


class VAE(nn.Module):
    """A Bernoulli decoder for binarised pixels, and else a Gaussian one with one variance."""

    def __init__(self, preprocessor: bf.generative.Preprocessor) -> None:
        super().__init__()
        size = len(preprocessor.mean)
        self.binary = preprocessor.mode == "binarize"
        self.encoder = nn.Sequential(
            nn.Linear(size, HIDDEN), nn.ELU(), nn.Linear(HIDDEN, 2 * LATENT)
        )
        self.decoder = nn.Sequential(nn.Linear(LATENT, HIDDEN), nn.ELU(), nn.Linear(HIDDEN, size))
        # Training starts from the model in which all pixels are independent.
        self.logvar = nn.Parameter(torch.tensor(preprocessor.logvar))
        if self.binary:
            self.decoder[-1].bias.data = torch.tensor(preprocessor.mean).float().logit(eps=1e-3)

    def elbo(self, x: torch.Tensor) -> torch.Tensor:
        """A lower bound on each sample's log-probability, in nats."""
        mean, logvar = self.encoder(x).chunk(2, dim=1)
        decoded = self.decoder(mean + torch.randn_like(mean) * (logvar / 2).exp())
        if self.binary:
            cost = functional.binary_cross_entropy_with_logits(decoded, x, reduction="none")
        else:
            cost = ((x - decoded) ** 2 / self.logvar.exp() + self.logvar + math.log(math.tau)) / 2
        divergence = (mean**2 + logvar.exp() - logvar - 1) / 2
        return -cost.sum(1) - divergence.sum(1)

    def dream(self, count: int) -> torch.Tensor:
        decoded = self.decoder(torch.randn(count, LATENT))
        return decoded.sigmoid() if self.binary else decoded


def main(argv: list[str] | None = None) -> list[float]:
    """Returns the test set's bound, before training and after each epoch."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="MNIST, Fashion-MNIST, USPS or Omniglot, with both splits")
    parser.add_argument("--mode", choices=("binarize", "center", "logit"), default="binarize")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--out", default="vae.png")
    arguments = parser.parse_args(argv)

    torch.manual_seed(0)
    train, test = (bf.open(arguments.data, split=split) for split in ("train", "test"))
    preprocessor = bf.generative.Preprocessor.fit(train, arguments.mode)
    options = {"keys": ("image",), "output": "torch"}
    training = bf.Loader(train, [preprocessor], batch_size=128, shuffle=True, **options)
    testing = bf.Loader(test, [preprocessor], batch_size=1000, **options)
    model = VAE(preprocessor)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)

    @torch.no_grad()
    def evaluate() -> float:
        x = torch.cat([images for (images,) in testing])
        elbo = model.elbo(x)
        line = f"epoch {training.epoch}: test ELBO {elbo.mean():.1f} nats"
        if arguments.mode != "center":
            line += f", {preprocessor.bits_per_dim(elbo, x).mean():.3f} bits/dim"
        print(line)
        return elbo.mean().item()

    bounds = [evaluate()]
    while training.epoch < arguments.epochs:
        for (x,) in training:
            optimizer.zero_grad()
            (-model.elbo(x).mean()).backward()
            optimizer.step()
        bounds.append(evaluate())
    with torch.no_grad():
        save_sheet(preprocessor.unpreprocess(model.dream(64)), arguments.out)
    return bounds


if __name__ == "__main__":
    main()
