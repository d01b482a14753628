"""The Lightning module: one training step, and what happens between steps."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader

from geoseg.errors import GeosegError
from geoseg.evaluation.confusion import Confusion
from geoseg.models.architectures.layers import normalise
from geoseg.models.model import Model
from geoseg.schemes import NODATA
from geoseg.training.augmentation import random_crops, recolour
from geoseg.training.checkpoints import load_checkpoint, save_checkpoint
from geoseg.training.corpus import Corpus
from geoseg.training.history import Record, write_log
from geoseg.training.losses import segmentation_loss
from geoseg.training.optimisers import build_optimiser, keep_depthwise_in_float32, set_rates
from geoseg.training.recipes import Recipe
from geoseg.training.samplers import patch_loader
from geoseg.training.self_training import Crops, PseudoLabeller
from geoseg.training.validation import validate

CHECKPOINT_SECONDS = 60
_SURVEY_PATCHES = 256

StepCallback = Callable[[tuple[int, Record | None]], None]


@dataclass(frozen=True)
class TrainingRun:
    """Everything about a run that does not change while it lasts."""

    model: Model
    corpus: Corpus
    recipe: Recipe
    checkpoint: Path
    fingerprint: str
    starts_trained: bool


def _tensors(network: torch.nn.Module) -> list[torch.Tensor]:
    return [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]


class SegmentationTask(lightning.LightningModule):
    """Everything random is drawn afresh from the seed, the step and the process, so resuming is exact."""

    def __init__(self, network: torch.nn.Module, job: TrainingRun, report: StepCallback) -> None:
        super().__init__()
        self.job, self.recipe, self.report = job, job.recipe, report
        self.network = network.to(memory_format=torch.channels_last)
        self._averages = bool(self.recipe.average or self.recipe.anchor)
        self.averaged = copy.deepcopy(network).requires_grad_(False) if self._averages else network
        self.initial = copy.deepcopy(self.averaged) if self.recipe.anchor else None
        self.labeller = None
        if job.corpus.target:
            groups = 1 + max(scene.group for scene in job.corpus.target)
            self.labeller = PseudoLabeller(network, self.recipe, groups, len(job.model.scheme.classes))
        self.step, self.seconds, self.losses = 0, 0.0, list[float]()
        self.history: list[Record] = []
        self.best: dict[str, Any] = {}
        self._resumed = load_checkpoint(job.checkpoint, job.fingerprint)
        if self._resumed:
            self.load_state_dict(self._resumed["weights"])
            self.step, self.seconds, self.losses, self.history, self.best = self._resumed["progress"]

    @property
    def finished(self) -> bool:
        worse = [
            record for record in self.history if self.best and record["step"] > self.best["record"]["step"]
        ]
        return self.step == self.recipe.steps or len(worse) == self.recipe.patience

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return build_optimiser(self.network, self.recipe, fused=self.trainer.precision != "16-mixed")

    def train_dataloader(self) -> DataLoader[Any]:
        pools = [pool for pool in (self.job.corpus.train, self.job.corpus.target) if pool]
        steps = range(self.step, self.recipe.steps)
        return patch_loader(pools, self.recipe, steps, self.global_rank, self.device.type == "cuda")

    def on_train_start(self) -> None:
        if self.device.type == "cpu":
            keep_depthwise_in_float32(self.network)
        self._ticked = self._saved = time.monotonic()
        if self._resumed:
            self.trainer.optimizers[0].load_state_dict(self._resumed["optimiser"])
            self.trainer.precision_plugin.load_state_dict(self._resumed["precision"])
            self._resumed = None
        elif self.job.starts_trained:
            self._validate()
        self._train_mode()
        self.report((self.step, self.history[-1] if self.history else None))

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        seeds = np.random.SeedSequence([self.recipe.seed, self.step, self.global_rank])
        torch.manual_seed(seeds.generate_state(1)[0])
        set_rates(self.trainer.optimizers[0], self.step, self.recipe)
        if self.labeller and self.step % math.ceil(self.recipe.steps / self.recipe.rounds) == 0:
            self.labeller.start_round(self.averaged, self._survey())

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        recipe, model = self.recipe, self.job.model
        with torch.autocast(self.device.type, enabled=False):
            plain, labels, gaps = random_crops(batch, recipe)
            pixels = recolour(plain, recipe.colour)
        logits, groups = self.network(normalise(pixels, model)), batch["group"]
        source, target = slice(recipe.batch_size), slice(recipe.batch_size, None)
        loss = segmentation_loss(
            logits[source], labels[source], gaps[source], groups[source], model.scheme, recipe
        )
        if not self.labeller:
            return loss
        valid = labels[target] != NODATA
        guesses = self.labeller.labels(normalise(plain[target], model), valid, groups[target])
        return loss + self.labeller.loss(logits[target], guesses, valid)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Lightning's own clipping refuses fused optimisers. Float16 gradients are unscaled by now.
        if self.recipe.clip:
            torch.nn.utils.clip_grad_norm_(
                self.network.parameters(), self.recipe.clip, foreach=self.device.type != "mps"
            )

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.step += 1
        self.losses.append(float(outputs["loss"]))
        if not math.isfinite(self.losses[-1]):
            raise GeosegError(f"the loss is not a number at step {self.step}. Lower the learning_rate.")
        if self._averages:
            self._update_average()
        period = math.ceil(self.recipe.steps / self.recipe.validations)
        due = self.step % period == 0 or self.step == self.recipe.steps
        if due:
            self._validate()
            self.trainer.should_stop = self.finished
        if self.trainer.is_global_zero:
            if due or time.monotonic() - self._saved > CHECKPOINT_SECONDS:
                self._save()
            self.report((self.step, self.history[-1] if due else None))

    def _survey(self) -> Iterator[Crops]:
        steps = range(math.ceil(_SURVEY_PATCHES / self.recipe.batch_size))
        for batch in patch_loader([self.job.corpus.target], self.recipe, steps):
            batch = {name: tensor.to(self.device) for name, tensor in batch.items()}
            pixels, labels, _ = random_crops(batch, self.recipe)
            # The caller's teacher runs inside this context, in the precision that it will label in.
            with self.trainer.precision_plugin.forward_context():
                yield normalise(pixels, self.job.model), labels != NODATA, batch["group"]

    def _train_mode(self) -> None:
        for layer in self.network.modules():
            is_norm = isinstance(layer, torch.nn.BatchNorm2d)
            layer.training = not (is_norm and (self.recipe.freeze_norm or not layer.weight.requires_grad))

    @torch.no_grad()
    def _update_average(self) -> None:
        # Early on, a long memory would hold little but the initial weights.
        decay = min(self.recipe.average, self.step / (self.step + 10))
        target = _tensors(self.network)
        if self.initial:
            target = list(torch._foreach_lerp(target, _tensors(self.initial), self.recipe.anchor))
        torch._foreach_lerp_(_tensors(self.averaged), target, 1 - decay)

    def _validate(self) -> None:
        job, trainer = self.job, self.trainer
        own = validate(
            self.averaged.eval(), job.model, job.corpus.validation, self.global_rank, trainer.world_size
        )
        self._train_mode()
        by_group = (
            trainer.strategy.reduce(torch.from_numpy(own).to(self.device), reduce_op="sum").cpu().numpy()
        )
        loss = sum(self.losses) / len(self.losses) if self.losses else None
        record = Record(
            step=self.step, seconds=round(self._tick(), 1), loss=loss, counts=by_group.sum(axis=0).tolist()
        )
        self.history.append(record)
        self.losses = []
        judged = by_group if self.recipe.keep == "worst-group" else [by_group.sum(axis=0)]
        score = min((Confusion(counts).miou() or 0 for counts in judged if counts.any()), default=0)
        # Source scores cannot show that not adapting would be better on the target.
        if self.labeller and self.step == 0:
            return
        if self.recipe.keep == "last" or not self.best or score > self.best["score"]:
            weights = {name: tensor.cpu().clone() for name, tensor in self.averaged.state_dict().items()}
            self.best = {"score": score, "record": record, "weights": weights}

    def _tick(self) -> float:
        now = time.monotonic()
        self.seconds, self._ticked = self.seconds + now - self._ticked, now
        return self.seconds

    def _save(self) -> None:
        state = {
            "weights": self.state_dict(),
            "optimiser": self.trainer.optimizers[0].state_dict(),
            "precision": self.trainer.precision_plugin.state_dict(),
            "progress": (self.step, self._tick(), self.losses, self.history, self.best),
        }
        save_checkpoint(self.job.checkpoint, self.job.fingerprint, state)
        write_log(self.job.checkpoint.parent, self.history, self.job.model.scheme)
        self._saved = time.monotonic()
