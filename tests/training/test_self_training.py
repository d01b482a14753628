import numpy as np
import pytest
import torch

from geoseg.training.recipes import Recipe
from geoseg.training.self_training import PseudoLabeller

GROUPS = torch.tensor([0, 1])
VALID = torch.ones(2, 64, 64, dtype=torch.bool)


def logits():
    """The network is the identity. It is far surer of the first crop than of the second."""
    torch.manual_seed(0)
    values = torch.randn(2, 3, 16, 16) * torch.tensor([4.0, 0.5])[:, None, None, None]
    values[:, 0] += 1
    return values.repeat_interleave(4, 2).repeat_interleave(4, 3)


def labeller(**recipe):
    made = PseudoLabeller(torch.nn.Identity(), Recipe(**recipe), groups=2, classes=3)
    made.start_round(torch.nn.Identity(), [(logits(), VALID, GROUPS)])
    return made


def test_cbst_keeps_the_same_share_of_every_class():
    labels, winners = labeller(keep_share=0.3).labels(logits(), VALID, GROUPS), logits().argmax(1)
    for channel in range(3):
        assert (labels == channel).sum() / (winners == channel).sum() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("method", ["cbst", "iast"])
def test_thresholds_per_group_stop_the_surer_group_from_taking_all_the_labels(method):
    def kept(per_group):
        own = labeller(method=method, keep_share=0.3, group_thresholds=per_group)
        return [(own.labels(logits(), VALID, GROUPS) != 255)[1].float().mean() for _ in range(200)][-1]

    assert kept(True) > 3 * kept(False)


def test_iast_moves_its_thresholds_by_the_published_rule():
    own = labeller(method="iast")
    own.labels(logits(), VALID, GROUPS)
    confidences, winners = logits().softmax(1)[..., ::4, ::4].max(1)
    quantiles = [np.quantile(confidences[winners == n], 1 - 0.2 * 0.9**8, method="lower") for n in range(3)]
    assert own.thresholds[0].tolist() == pytest.approx(0.9 * 0.9 + 0.1 * np.array(quantiles))
    own.start_round(torch.nn.Identity(), [])
    assert own.thresholds[0].tolist() == pytest.approx([0.9] * 3)


@pytest.mark.parametrize(("method", "weight"), [("cbst", 0.5), ("iast", 0.5 + 0.08 + 0.08 / 30)])
def test_the_loss_weighs_its_terms_and_skips_missing_imagery(method, weight):
    own, valid = labeller(method=method), VALID.clone()
    valid[:, :8] = False
    labels, uniform = own.labels(logits(), valid, GROUPS), torch.zeros(2, 3, 64, 64, requires_grad=True)
    loss = own.loss(uniform, labels, valid)
    loss.backward()
    assert loss.item() == pytest.approx(weight * np.log(3))
    assert (labels[:, :8] == 255).all() and not uniform.grad[:, :, :8].any()
