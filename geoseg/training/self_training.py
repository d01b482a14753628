"""Labelling unlabelled crops with a network's own confident answers.

CBST is Zou et al. 2018 and IAST is Mei et al. 2020. Instead of stored label maps, a frozen copy of the
network labels each crop as it is drawn. That needs no disk, and no pass over imagery that may be
gigapixels large.
"""

import copy
from collections.abc import Iterable

import torch
from torch import nn

from geoseg.schemes import NODATA
from geoseg.training.recipes import Recipe

_IAST_START, _IAST_ALPHA, _IAST_BETA, _IAST_GAMMA = 0.9, 0.2, 0.9, 8
_SMOOTHING_PER_ENTROPY = 0.1 / 3
# Neighbouring pixels say nearly the same, so quantiles use a grid of them.
_STRIDE = 4

# Normalised pixels, whether each pixel has data, and each crop's group.
TargetCrops = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class PseudoLabeller(nn.Module):
    thresholds: torch.Tensor

    def __init__(self, network: nn.Module, recipe: Recipe, groups: int, classes: int) -> None:
        super().__init__()
        self.teacher, self.recipe = copy.deepcopy(network).requires_grad_(False), recipe
        shape = groups if recipe.group_thresholds else 1, classes
        self.register_buffer("thresholds", torch.full(shape, _IAST_START))

    @torch.no_grad()
    def start_round(self, network: nn.Module, survey: Iterable[TargetCrops]) -> None:
        """Freeze the network's weights as the teacher's. Only CBST reads the `survey`."""
        self.teacher.load_state_dict(network.state_dict())
        if self.recipe.method == "cbst":
            found = [
                self._confidences(self._probabilities(pixels), valid, groups)
                for pixels, valid, groups in survey
            ]
            confidences, slots = (torch.cat(parts) for parts in zip(*found, strict=True))
            levels = torch.full_like(self.thresholds, 1 - self.recipe.keep_share)
            self.thresholds = _quantiles(confidences, slots, levels, torch.ones_like(levels))
        else:
            self.thresholds = torch.full_like(self.thresholds, _IAST_START)

    @torch.no_grad()
    def labels(self, pixels: torch.Tensor, valid: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        probabilities, rows = self._probabilities(pixels), self._rows(groups)
        if self.recipe.method == "cbst":
            margins, winners = (probabilities / self.thresholds[rows][..., None, None]).max(1)
            return torch.where(valid & (margins >= 1), winners, NODATA)
        levels = 1 - _IAST_ALPHA * self.thresholds**_IAST_GAMMA
        quantiles = _quantiles(*self._confidences(probabilities, valid, groups), levels, self.thresholds)
        self.thresholds = torch.lerp(quantiles, self.thresholds, _IAST_BETA)
        confidences, winners = probabilities.max(1)
        return torch.where(
            valid & (confidences >= self.thresholds[rows[:, None, None], winners]), winners, NODATA
        )

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
        log_probabilities, kept = logits.contiguous().float().log_softmax(1), labels != NODATA

        def mean(values: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
            return (values * where).sum() / where.sum().clamp(min=1)

        own = log_probabilities.gather(1, (labels * kept)[:, None])[:, 0]
        loss = self.recipe.target_weight * mean(-own, kept)
        if self.recipe.method == "cbst":
            return loss
        entropy = mean(-(log_probabilities.exp() * log_probabilities).sum(1), valid & ~kept)
        smoothing = mean(-log_probabilities.mean(1), kept)
        return loss + self.recipe.entropy_weight * (entropy + _SMOOTHING_PER_ENTROPY * smoothing)

    def _probabilities(self, pixels: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.teacher.eval()(pixels)
        return logits.contiguous().float().softmax(1)

    def _rows(self, groups: torch.Tensor) -> torch.Tensor:
        return groups if self.recipe.group_thresholds else torch.zeros_like(groups)

    def _confidences(
        self, probabilities: torch.Tensor, valid: torch.Tensor, groups: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The winning probabilities, and the position in `thresholds` that each belongs to."""
        confidences, winners = probabilities[..., ::_STRIDE, ::_STRIDE].max(1)
        slots = self._rows(groups)[:, None, None] * probabilities.shape[1] + winners
        valid = valid[..., ::_STRIDE, ::_STRIDE]
        return confidences[valid], slots[valid]


def _quantiles(
    values: torch.Tensor, slots: torch.Tensor, levels: torch.Tensor, otherwise: torch.Tensor
) -> torch.Tensor:
    """For each position in `levels`, that quantile of its values, or `otherwise` if it has none."""
    found = otherwise.clone()
    for slot in slots.unique().tolist():
        own = values[slots == slot]
        found.view(-1)[slot] = own.kthvalue(1 + int(levels.view(-1)[slot] * (len(own) - 1))).values
    return found
