import math

import pytest

pytestmark = pytest.mark.frameworks


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def penalty(torch):
    from batchfeed.torch import gradient_penalty

    return gradient_penalty


@pytest.mark.parametrize("shape", [(64, 5), (7, 3, 6, 4), (1, 2, 3), (3,)])
def test_a_linear_critic_has_a_closed_form(torch, penalty, shape):
    w = torch.randn(math.prod(shape[1:]), dtype=torch.float64, requires_grad=True)
    real, fake = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for _ in "rf")
    value = penalty(lambda x: x.reshape(len(x), -1) @ w + 3, real, fake)
    value.backward()
    norm = math.sqrt(sum(one**2 for one in w.tolist()))
    assert value.item() == pytest.approx(10 * (norm - 1) ** 2)
    torch.testing.assert_close(w.grad, 20 * (norm - 1) * w.detach() / norm)
    assert real.grad is None and fake.grad is None


def test_each_sample_has_one_uniform_weight(torch, penalty):
    seen = []

    def critic(x):
        seen.append(x.detach().flatten(1))
        return x.square().flatten(1).sum(1, keepdim=True) / 2  # its gradient is x

    real, fake = torch.ones(2000, 1, 2, 2), torch.zeros(2000, 1, 2, 2)
    value = penalty(critic, real, fake, weight=2)
    shares = seen[0][:, 0]
    assert (seen[0] == shares[:, None]).all()
    assert (shares.sort().values - torch.linspace(0, 1, 2000)).abs().max() < 0.04
    assert value.item() == pytest.approx(2 * (2 * shares - 1).square().mean().item(), rel=1e-5)
    with torch.no_grad():
        twice = [
            penalty(critic, real, fake, generator=torch.Generator().manual_seed(1)) for _ in "ab"
        ]
    assert twice[0] == twice[1]


def test_a_flat_critic_gets_finite_gradients(torch, penalty):
    critic = torch.nn.Linear(4, 1)
    critic.weight.data.zero_()
    value = penalty(critic, torch.ones(3, 4), torch.zeros(3, 4))
    value.backward()
    assert value.item() == 10 and critic.weight.grad.isfinite().all()


def test_mistakes_are_refused(torch, penalty):
    critic, real = torch.nn.Linear(4, 1), torch.ones(3, 4)
    with pytest.raises(ValueError, match=r"generate len\(real\) samples"):
        penalty(critic, real, torch.ones(8, 4))
    with pytest.raises(ValueError, match="must score each of the 3 samples"):
        penalty(lambda x: critic(x).mean(), real, real)
    with pytest.raises(TypeError, match="must be floats"):
        penalty(critic, real.byte(), real)


def test_a_critic_that_mixes_its_samples_is_refused():
    torch = pytest.importorskip("torch")
    from batchfeed.torch import gradient_penalty

    critic = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1))
    real, fake = torch.ones(3, 2), torch.zeros(3, 2)
    with pytest.raises(ValueError, match="BatchNorm1d"):
        gradient_penalty(critic, real, fake)
    assert gradient_penalty(critic.eval(), real, fake) >= 0
