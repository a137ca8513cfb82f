"""Learn to catch a ball from pixels with a deep Q-network, or play with the saved weights."""

from __future__ import annotations

import argparse
import copy

import numpy as np
import torch
from torch import nn

import batchfeed as bf

FRAME_OPS = bf.replay.frame_ops(80, transpose=True)


class Catch:
    """A ball falls at a slant and bounces off the walls. Actions: left, stay, right.

    One screen does not show which way the ball flies. Screens are (x, y, RGB), as pygame's are.
    """

    def __init__(self, cells: int, rng: np.random.Generator) -> None:
        self.cells, self.rng = cells, rng

    def reset(self) -> np.ndarray:
        self.x, self.y, self.paddle = self.rng.integers(self.cells), 0, self.cells // 2 - 1
        self.drift = self.rng.choice((-1, 1))
        return self.screen()

    def step(self, action: int) -> tuple[np.ndarray, float, bool]:
        """The next screen, the reward, and whether the game is over."""
        self.paddle = min(max(self.paddle + action - 1, 0), self.cells - 2)
        if not 0 <= self.x + self.drift < self.cells:
            self.drift = -self.drift
        self.x, self.y = self.x + self.drift, self.y + 1
        if self.y < self.cells - 1:
            return self.screen(), 0.0, False
        return self.screen(), 1.0 if self.x - self.paddle in (0, 1) else -1.0, True

    def screen(self) -> np.ndarray:
        cells = np.zeros((self.cells, self.cells, 3), np.uint8)
        cells[self.paddle : self.paddle + 2, -1] = (90, 220, 255)
        cells[self.x, self.y] = (255, 230, 60)
        return cells.repeat(12, axis=0).repeat(12, axis=1)


class Network(nn.Sequential):
    def __init__(self) -> None:
        eyes = [nn.Conv2d(4, 8, kernel_size=8, stride=8), nn.ReLU(), nn.Flatten()]
        super().__init__(*eyes, nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 3))

    def forward(self, states: np.ndarray) -> torch.Tensor:
        return super().forward(torch.from_numpy(states).float().div_(255))

    @torch.no_grad()
    def act(self, state: np.ndarray, epsilon: float, rng: np.random.Generator) -> int:
        return bf.replay.epsilon_greedy(self(state[None])[0], epsilon, rng)


def train(cells: int, steps: int) -> Network:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    game, stack, buffer = (
        Catch(cells, rng),
        bf.replay.FrameStack(4),
        bf.replay.Buffer(20_000, stack=4),
    )
    network = Network()
    target = copy.deepcopy(network).requires_grad_(False)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    over, caught = True, []
    for step in range(1, steps + 1):
        if over:
            state = stack.reset(bf.apply(FRAME_OPS, game.reset()))
        action = network.act(state, max(0.05, 1 - 2 * step / steps), rng)
        screen, reward, over = game.step(action)
        buffer.add(state[-1], action, reward, terminated=over)
        state = stack.push(bf.apply(FRAME_OPS, screen))
        caught += [reward > 0] * over

        if buffer.ready >= 200 and step % 2 == 0:
            batch = buffer.sample(32, rng)
            next_q = target(batch["next_state"])
            wanted = bf.replay.q_targets(batch["reward"], next_q, batch["terminated"], 0.9)
            values = bf.replay.q_taken(network(batch["state"]), batch["action"])
            optimizer.zero_grad()
            nn.functional.smooth_l1_loss(values, wanted).backward()
            optimizer.step()
        if step % 100 == 0:
            target.load_state_dict(network.state_dict())
        if step % 1000 == 0:
            print(f"step {step}: caught {np.mean(caught[-100:]):.0%} of the last balls")
    return network


def play(cells: int, weights: str, games: int = 100) -> float:
    """The share of balls that the saved network catches, always taking its best action."""
    network, rng = Network(), np.random.default_rng(1)
    network.load_state_dict(torch.load(weights, weights_only=True))
    game, stack, caught = Catch(cells, rng), bf.replay.FrameStack(4), 0
    for _ in range(games):
        state, over = stack.reset(bf.apply(FRAME_OPS, game.reset())), False
        while not over:
            screen, reward, over = game.step(network.act(state, 0, rng))
            state = stack.push(bf.apply(FRAME_OPS, screen))
        caught += reward > 0
    print(f"greedy play from {weights}: caught {caught} of {games}")
    return caught / games


def main(argv: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=("train", "play"))
    parser.add_argument("--cells", type=int, default=10, help="the side of the field")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--weights", default="dqn.pt")
    arguments = parser.parse_args(argv)
    if arguments.command == "train":
        torch.save(train(arguments.cells, arguments.steps).state_dict(), arguments.weights)
    return play(arguments.cells, arguments.weights)


if __name__ == "__main__":
    main()
