"""The training loop of one process."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric

from geoseg.arrays import Array
from geoseg.errors import GeosegError
from geoseg.evaluation.confusion import Confusion
from geoseg.models.architectures.layers import normalise
from geoseg.models.architectures.registry import load_network
from geoseg.models.model import Model
from geoseg.schemes import NODATA
from geoseg.training.augmentation import Crops, random_crops, vary
from geoseg.training.batches import Batch, Pool, batch_loader, training_pools
from geoseg.training.checkpoints import Checkpoint, Kept, Standing
from geoseg.training.corpus import Corpus
from geoseg.training.losses import rehearsal_loss, segmentation_loss, teacher_loss
from geoseg.training.optimisers import Average, build_optimiser, keep_depthwise_in_float32, set_rates
from geoseg.training.recipes import Recipe
from geoseg.training.self_training import PseudoLabeller, TargetCrops
from geoseg.training.validation import (
    Validation,
    confusion_of,
    labelled_windows,
    sample_size,
    validate,
    write_log,
)

CHECKPOINT_SECONDS = 60
_SURVEY_PATCHES = 256
# The head for pairs has the easier task, so it gets the smaller share of the trunk.
_PAIR_WEIGHT = 0.7

# Takes what is being done, and the step that was reached.
StepCallback = Callable[[tuple[str, int]], None]


@dataclass(frozen=True)
class TrainingRun:
    """Everything about a run that does not change while it lasts."""

    model: Model
    corpus: Corpus
    recipe: Recipe
    checkpoint: Checkpoint
    starts_trained: bool
    teacher: Model | None = None

    @property
    def validated_pixels(self) -> float:
        """The most that each validation takes. Version 1 took all, and a run's scores must compare."""
        if self.checkpoint.began_in == 1:
            return math.inf
        return sample_size(self.recipe, min(self.recipe.validations, self.recipe.steps))


class _Teacher:
    """No torch module, so that its weights stay out of the checkpoint."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._model = model
        self._network = load_network(model).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def scores(self, crops: Crops) -> tuple[torch.Tensor, torch.Tensor | None]:
        return _scores(self._network, normalise(crops.pixels, self._model), crops)


class Objective(torch.nn.Module):
    """From a batch to its loss. Its state is all the weights that a checkpoint holds."""

    def __init__(self, network: torch.nn.Module, run: TrainingRun) -> None:
        super().__init__()
        self.model, self.recipe = run.model, run.recipe
        self.network: Any = network.to(memory_format=torch.channels_last)
        self.average = Average(network, run.recipe)
        self.averaged, self.initial = self.average.averaged, self.average.initial
        self.rehearsal = run.recipe.rehearsal if run.starts_trained else 0
        self.teacher = _Teacher(run.teacher, next(network.parameters()).device) if run.teacher else None
        self.labeller = None
        if run.corpus.target:
            groups = 1 + max(scene.group for scene in run.corpus.target)
            self.labeller = PseudoLabeller(network, run.recipe, groups, len(run.model.scheme.classes))
        # Target crops are not drawn by class as the source's are, so they would skew the statistics.
        freezes_norm = run.recipe.freeze_norm or (run.corpus.target and not run.recipe.target_norm)
        for layer in network.modules():
            is_norm = isinstance(layer, torch.nn.BatchNorm2d)
            layer.training = not (is_norm and (freezes_norm or not layer.weight.requires_grad))

    def forward(self, batch: Batch) -> torch.Tensor:
        recipe, scheme = self.recipe, self.model.scheme
        with torch.autocast(batch["image"].device.type, enabled=False):
            plain = random_crops(batch, recipe, scheme)
            crops = vary(plain, recipe, scheme)
        pixels, befores = normalise(crops.pixels, self.model), crops.befores
        logits, pair_logits = _scores(self.network, pixels, crops)
        own = [*range(recipe.batch_size), *range(befores.start, len(pixels))]
        loss = segmentation_loss(
            logits[own], crops.labels[own], crops.gaps[own], crops.groups[own], scheme, recipe
        )
        if pair_logits is not None:
            loss = loss + _PAIR_WEIGHT * segmentation_loss(
                pair_logits, crops.pair_labels, crops.gaps[befores], crops.groups[befores], scheme, recipe
            )
        if self.teacher:
            taught, pair_taught = self.teacher.scores(crops)
            loss = loss + teacher_loss(logits, taught, scheme)
            if pair_logits is not None and pair_taught is not None:
                loss = loss + _PAIR_WEIGHT * teacher_loss(pair_logits, pair_taught, scheme)
        if self.rehearsal:
            with torch.no_grad():
                earlier, pair_earlier = _scores(self.initial, pixels, crops)
            loss = loss + self.rehearsal * rehearsal_loss(logits, earlier, crops.labels, scheme)
            if pair_logits is not None and pair_earlier is not None:
                loss = loss + self.rehearsal * rehearsal_loss(
                    pair_logits, pair_earlier, crops.pair_labels, scheme
                )
        if not self.labeller:
            return loss
        target = slice(recipe.batch_size, befores.start)
        valid = plain.labels[target] != NODATA
        guesses = self.labeller.labels(
            normalise(plain.pixels[target], self.model), valid, crops.groups[target]
        )
        return loss + self.labeller.loss(logits[target], guesses, valid)


def _scores(network: Any, pixels: torch.Tensor, crops: Crops) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The logits of every crop alone and of the pairs, from one pass through the trunk."""
    if not crops.pairs:
        return network(pixels), None
    maps = network.trunk(pixels)
    after, before = ([each[part] for each in maps] for part in (slice(crops.pairs), crops.befores))
    return network.classify(maps, pixels), network.compare(after, before, pixels)


def _labelled_miou(counts: Array) -> float:
    """Over the classes that the labels have. Counting others favours weights that have yet to learn them."""
    ious = zip(Confusion(counts).class_ious(), counts.sum(axis=1), strict=True)
    return statistics.fmean(iou or 0 for iou, pixels in ious if pixels)


class Loop:
    """Everything random is drawn afresh from the seed, the step and the process, so resuming is exact."""

    def __init__(
        self, fabric: Fabric, network: torch.nn.Module, run: TrainingRun, report: StepCallback
    ) -> None:
        self.fabric, self.run, self.recipe, self.report = fabric, run, run.recipe, report
        self.objective = Objective(network.to(fabric.device), run).to(fabric.device)
        if fabric.device.type == "cpu":
            keep_depthwise_in_float32(network)
        # Float16 gradients must be unscaled to be clipped, which a fused optimiser forbids.
        scaled = getattr(fabric.strategy.precision, "scaler", None)
        self.optimiser = build_optimiser(network, run.recipe, fused=not scaled)
        self.standing = Standing()
        if saved := run.checkpoint.load():
            self.objective.load_state_dict(saved["weights"])
            self.optimiser.load_state_dict(saved["optimiser"])
            fabric.strategy.precision.load_state_dict(saved["precision"])
            self.standing = Standing(**saved["standing"])
        self._ticked = self._saved = time.monotonic()

    def finish(self) -> None:
        """Train to the recipe's last step. The results are then in the checkpoint."""
        fabric, recipe, standing = self.fabric, self.recipe, self.standing
        objective, optimiser = fabric.setup(self.objective, self.optimiser)
        if self.run.starts_trained and not standing.history:
            self._validate()
        self._report_training()
        for batch in self._batches():
            if self._is_out_of_patience():
                break
            self._start_step()
            loss = objective(batch)
            optimiser.zero_grad()
            fabric.backward(loss)
            if recipe.clip:
                fabric.clip_gradients(objective, optimiser, max_norm=recipe.clip, error_if_nonfinite=False)
            optimiser.step()
            self._end_step(loss.item())

    def _batches(self) -> Iterator[Batch]:
        """One for each step that is left, on the device."""
        corpus, recipe, fabric = self.run.corpus, self.recipe, self.fabric
        pools = training_pools(corpus.train, recipe)
        if corpus.target:
            pools.append(Pool(corpus.target, recipe.batch_size))
        first, used = divmod(self.standing.step, recipe.reuse)
        draws = range(first, math.ceil(recipe.steps / recipe.reuse))
        drawn = batch_loader(pools, recipe, draws, fabric.global_rank, fabric.device.type == "cuda")
        moved: Iterator[Any] = map(fabric.to_device, drawn)
        reused = (batch for batch in moved for _ in range(recipe.reuse))
        return islice(reused, used, recipe.steps - first * recipe.reuse)

    def _is_out_of_patience(self) -> bool:
        best = self.standing.best
        worse = [each for each in self.standing.history if best and each["step"] > best["validation"]["step"]]
        return len(worse) == self.recipe.patience

    def _start_step(self) -> None:
        recipe, step, labeller = self.recipe, self.standing.step, self.objective.labeller
        torch.manual_seed(
            np.random.SeedSequence([recipe.seed, step, self.fabric.global_rank]).generate_state(1)[0]
        )
        set_rates(self.optimiser, step, recipe)
        if labeller and step % math.ceil(recipe.steps / recipe.rounds) == 0:
            labeller.start_round(self.objective.averaged, self._survey())

    def _end_step(self, loss: float) -> None:
        recipe, standing = self.recipe, self.standing
        standing.step += 1
        standing.losses.append(loss)
        if not math.isfinite(loss):
            raise GeosegError(f"the loss is not a number at step {standing.step}. Lower the learning_rate.")
        self.objective.average.update(self.objective.network, standing.step)
        due = (
            standing.step % math.ceil(recipe.steps / recipe.validations) == 0 or standing.step == recipe.steps
        )
        if due:
            self._validate()
        if self.fabric.is_global_zero:
            if due or time.monotonic() - self._saved > CHECKPOINT_SECONDS:
                self._save()
            self._report_training()

    def _report_training(self) -> None:
        stage = "Training"
        if self.standing.history:
            latest = self.standing.history[-1]
            stage += f", mIoU {confusion_of(latest).miou() or 0:.3f} at step {latest['step']}"
        self.report((stage, self.standing.step))

    def _report_validating(self, done: int, total: int) -> None:
        if self.fabric.is_global_zero:
            self.report((f"Validating, {done / max(1, total):.0%}", self.standing.step))

    def _survey(self) -> Iterator[TargetCrops]:
        recipe, model = self.recipe, self.run.model
        steps = range(math.ceil(_SURVEY_PATCHES / recipe.batch_size))
        for batch in batch_loader([Pool(self.run.corpus.target, recipe.batch_size)], recipe, steps):
            crops = random_crops(self.fabric.to_device(batch), recipe, model.scheme)
            # The caller's teacher runs inside this context, in the precision that it will label in.
            with self.fabric.autocast():
                yield normalise(crops.pixels, model), crops.labels != NODATA, crops.groups

    def _validate(self) -> None:
        fabric, run, standing, averaged = self.fabric, self.run, self.standing, self.objective.averaged
        patches = labelled_windows(
            run.model, run.corpus.validation, run.validated_pixels, self._report_validating
        )
        with fabric.autocast():
            share = islice(patches, fabric.global_rank, None, fabric.world_size)
            own = validate(averaged, run.model, share, run.corpus.groups)
        summed: Any = fabric.all_reduce(torch.from_numpy(own), reduce_op="sum")
        by_group = summed.cpu().numpy()
        validation = Validation(
            step=standing.step,
            seconds=round(self._tick(), 1),
            loss=sum(standing.losses) / len(standing.losses) if standing.losses else None,
            counts=by_group.sum(axis=0).tolist(),
        )
        standing.history.append(validation)
        standing.losses = []
        judged = by_group if self.recipe.keep == "worst-group" else [by_group.sum(axis=0)]
        score = min((_labelled_miou(counts) for counts in judged if counts.any()), default=0)
        if standing.step and (
            self.recipe.keep == "last" or not standing.best or score > standing.best["score"]
        ):
            weights = {name: tensor.cpu().clone() for name, tensor in averaged.state_dict().items()}
            standing.best = Kept(score=score, validation=validation, weights=weights)

    def _tick(self) -> float:
        now = time.monotonic()
        self.standing.seconds += now - self._ticked
        self._ticked = now
        return self.standing.seconds

    def _save(self) -> None:
        self._tick()
        state = {
            "weights": self.objective.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "precision": self.fabric.strategy.precision.state_dict(),
            "standing": vars(self.standing),
        }
        self.run.checkpoint.save(state)
        write_log(self.run.checkpoint.path.parent, self.standing.history, self.run.model.scheme)
        self._saved = time.monotonic()
