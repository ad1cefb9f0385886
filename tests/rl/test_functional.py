import math

import pytest
import torch

from xnmt_like.rl import AdaptiveKLController, ValueHead, entropy_from_logits, whiten
from xnmt_like.rl.functional import compute_rewards, gae, kl_statistics

LENGTHS = [4, 1, 2]
MASK = torch.arange(4) < torch.tensor(LENGTHS)[:, None]


def padded_with_nan(seed):
    return torch.randn(3, 4, generator=torch.Generator().manual_seed(seed)).where(MASK, math.nan)


def test_whitening_one_element_takes_its_variance_as_zero():
    assert whiten(torch.tensor([3.0])).tolist() == [0.0]
    assert whiten(torch.tensor([[3.0]]), shift_mean=False).tolist() == [[3.0]]


def test_an_impossible_token_adds_no_entropy():
    logits = torch.tensor([1.0, -math.inf, 1.0], requires_grad=True)
    entropy = entropy_from_logits(logits)
    assert entropy.item() == pytest.approx(math.log(2))
    assert torch.autograd.grad(entropy, logits)[0].isfinite().all()


def test_the_score_lands_on_the_last_real_token():
    logprobs = padded_with_nan(0)
    rewards, _ = compute_rewards(torch.tensor([1.0, 2.0, 3.0]), logprobs, logprobs, MASK, kl_coef=0.2)
    assert rewards.tolist() == [[0, 0, 0, 1], [2, 0, 0, 0], [0, 3, 0, 0]]


def test_padding_changes_no_advantage_or_return():
    rewards, values = padded_with_nan(0), padded_with_nan(1)
    together = gae(rewards, values, MASK, gamma=0.9, lam=0.8)
    for row, length in enumerate(LENGTHS):
        alone = gae(*(each[row : row + 1, :length] for each in (rewards, values, MASK)), gamma=0.9, lam=0.8)
        torch.testing.assert_close([each[row, :length] for each in together], [each[0] for each in alone])


def test_padding_stays_out_of_the_kl():
    logprobs, reference = padded_with_nan(0), padded_with_nan(1)
    found = kl_statistics(logprobs, reference, MASK, kl_coef=0.5)
    assert found["objective/kl"] == pytest.approx(float((logprobs - reference).nansum()) / 3)


def test_a_short_horizon_cannot_make_the_coefficient_negative():
    with pytest.raises(ValueError, match="horizon of 10"):
        AdaptiveKLController(horizon=10).update(0.0, 64)


@pytest.mark.parametrize("detach", [False, True])
def test_a_detached_value_head_trains_only_itself(detach):
    head, features = ValueHead(3, detach=detach), torch.ones(2, 3, requires_grad=True)
    head(features).sum().backward()
    assert head.weight.grad.tolist() == [[2, 2, 2]]
    assert (features.grad is None) == detach
