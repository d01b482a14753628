"""Cross-entropy and Dice over the labelled pixels, and the distance from another model's answers."""

import math

import torch
from torch.nn import functional

from geoseg.schemes import Scheme
from geoseg.training.recipes import Recipe

# Keeps Dice calm for a class with few pixels in the batch.
_DICE_SMOOTHING = 50
# Against the labels' loss, which is far larger.
_TAUGHT_CLASSES, _TAUGHT_GRADES, _GRADE_TEMPERATURE = 12, 6, 2


def segmentation_loss(
    logits: torch.Tensor,
    labels: torch.Tensor,
    gaps: torch.Tensor,
    groups: torch.Tensor,
    scheme: Scheme,
    recipe: Recipe,
) -> torch.Tensor:
    """Pixels whose label is no channel add nothing, to the loss or to its gradient."""
    classes = logits.shape[1]
    if recipe.damage_odds != 1:
        # The network learns to make up for this handicap, and keeps the lead when it is gone.
        sides = logits.new_tensor([{True: 1, False: -1, None: 0}[entry.damaged] for entry in scheme.classes])
        logits = logits - sides[:, None, None] * math.log(recipe.damage_odds) / 2
    known = (labels < classes).float()
    weights = known
    if recipe.gap_weight and scheme.background is not None:
        labels = torch.where(gaps & (labels < classes), scheme.background, labels)
        weights = known * (1 + recipe.gap_weight * gaps)
    truth = (labels[:, None] == torch.arange(classes, device=labels.device)[:, None, None]).float()
    # Channels-last, with so few channels, makes every step below several times slower.
    log_probabilities = logits.contiguous().float().log_softmax(1)
    losses = -(truth * log_probabilities).sum(1) * weights
    if not recipe.tilt:
        loss = losses.sum() / known.sum().clamp(min=1)
    elif recipe.tilt_over == "classes":
        loss = _tilted((truth * losses[:, None]).sum((0, 2, 3)), truth.sum((0, 2, 3)), recipe.tilt)
    else:
        members = groups.unique()[:, None] == groups
        loss = _tilted(
            (members * losses.sum((1, 2))).sum(1), (members * known.sum((1, 2))).sum(1), recipe.tilt
        )
    if recipe.grade_weight and len(scheme.grade_channels) > 1:
        loss = loss + recipe.grade_weight * _grade_loss(logits, labels, scheme)
    if not recipe.dice:
        return loss
    probabilities = log_probabilities.exp() * known[:, None]
    objects = [channel for channel in range(classes) if channel != scheme.background]
    dice = _dice(probabilities, truth)[objects].mean()
    if len(scheme.grade_channels) > 1:
        # Finding a building counts even when its grade is wrong.
        is_grade = logits.new_tensor([entry.building for entry in scheme.classes], dtype=torch.float32)[
            :, None, None
        ]
        dice = dice + _dice(*((maps * is_grade).sum(1, keepdim=True) for maps in (probabilities, truth)))[0]
    return loss + recipe.dice * dice


def rehearsal_loss(
    logits: torch.Tensor, earlier: torch.Tensor, labels: torch.Tensor, scheme: Scheme
) -> torch.Tensor:
    """How far unlabelled ground strays from the starting model's answers (Li and Hoiem 2017)."""
    later, earlier = _sampled(logits), _sampled(earlier)
    weights = (labels[..., ::2, ::2] >= logits.shape[1]).float()
    if scheme.background is not None:
        weights = weights * (1.1 - earlier[:, scheme.background].exp())
    return _divergence(later, earlier, weights)


def teacher_loss(logits: torch.Tensor, taught: torch.Tensor, scheme: Scheme) -> torch.Tensor:
    """How far the scores are from a teacher's (Hinton et al. 2015), labelled or not."""
    own, taught = _sampled(logits), _sampled(taught)
    loss = _TAUGHT_CLASSES * _divergence(own, taught, torch.ones_like(own[:, 0]))
    if len(grades := scheme.grade_channels) < 2:
        return loss
    # A given footprint is graded even where the network hardly sees a building.
    built = (taught[:, grades].logsumexp(1) / 2).exp()
    own, taught = ((each[:, grades] / _GRADE_TEMPERATURE).log_softmax(1) for each in (own, taught))
    return loss + _TAUGHT_GRADES * _divergence(own, taught, built)


def _sampled(logits: torch.Tensor) -> torch.Tensor:
    """The log-probabilities of every other pixel, since neighbours say the same."""
    return logits[..., ::2, ::2].contiguous().float().log_softmax(1)


def _divergence(found: torch.Tensor, wanted: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    strayed = functional.kl_div(found, wanted, reduction="none", log_target=True).sum(1)
    return (strayed * weights).sum() / weights.sum().clamp(min=1)


def _grade_loss(logits: torch.Tensor, labels: torch.Tensor, scheme: Scheme) -> torch.Tensor:
    """Cross-entropy among the grades alone, inside buildings: what grading a given footprint rests on."""
    grades = labels.new_tensor(scheme.grade_channels)
    # Neighbouring pixels say the same.
    logits, labels = logits[..., ::4, ::4], labels[..., ::4, ::4]
    inside = torch.isin(labels, grades)
    losses = functional.cross_entropy(
        logits.movedim(1, -1)[inside][:, grades].float(),
        torch.searchsorted(grades, labels[inside]),
        reduction="sum",
        label_smoothing=0.02,
    )
    return losses / inside.sum().clamp(min=1)


def _tilted(sums: torch.Tensor, pixels: torch.Tensor, tilt: float) -> torch.Tensor:
    """log(mean(exp(tilt * loss))) / tilt over the parts with pixels: from their mean up to their worst."""
    means = sums[pixels > 0] / pixels[pixels > 0]
    return ((tilt * means).logsumexp(0) - math.log(len(means))) / tilt if len(means) else sums.sum()


def _dice(probabilities: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    hits, sizes = (probabilities * truth).sum((0, 2, 3)), (probabilities + truth).sum((0, 2, 3))
    return 1 - (2 * hits + _DICE_SMOOTHING) / (sizes + _DICE_SMOOTHING)
