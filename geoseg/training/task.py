"""The Lightning module: one training step, and what happens between steps."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader

from geoseg.errors import GeosegError
from geoseg.evaluation.confusion import Confusion
from geoseg.models.layers import normalise
from geoseg.models.model import Model
from geoseg.training.augmentation import augment, patch_size
from geoseg.training.checkpoints import load_checkpoint, save_checkpoint
from geoseg.training.corpus import Corpus
from geoseg.training.cpu_tuning import keep_depthwise_in_float32
from geoseg.training.datasets import SceneDataset
from geoseg.training.history import Record, write_log
from geoseg.training.losses import segmentation_loss
from geoseg.training.recipes import Recipe
from geoseg.training.samplers import RareClassSampler
from geoseg.training.validation import validate

CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Job:
    """Everything about a run that does not change while it lasts."""

    model: Model
    corpus: Corpus
    recipe: Recipe
    checkpoint: Path
    fingerprint: str
    starts_trained: bool


def rate_factor(step: int, recipe: Recipe) -> float:
    done = step / recipe.steps
    decay = (1 + math.cos(math.pi * done)) / 2 if recipe.schedule == "cosine" else (1 - done) ** 0.9
    return float(min(decay, (step + 1) / max(1.0, recipe.warmup * recipe.steps)))


def patch_loader(job: Job, steps: range, rank: int, on_gpu: bool) -> DataLoader[Any]:
    size, scenes = patch_size(job.recipe), job.corpus.train
    dataset = SceneDataset(scenes, size)
    sampler = RareClassSampler(dataset, size, job.recipe, steps, rank)
    # Cutting patches from the cache is too quick to repay worker processes on a CPU.
    workers = min(4, torch.get_num_threads()) if on_gpu or not all(scene.cache for scene in scenes) else 0
    return DataLoader(dataset, job.recipe.batch_size, sampler=sampler, num_workers=workers, pin_memory=on_gpu)


class SegmentationTask(lightning.LightningModule):
    """Everything random is drawn afresh from the seed, the step and the process, so resuming is exact."""

    def __init__(
        self, network: torch.nn.Module, job: Job, report: Callable[[tuple[int, Record | None]], None]
    ) -> None:
        super().__init__()
        self.job, self.recipe, self.report = job, job.recipe, report
        self.network = network.to(memory_format=torch.channels_last)
        self.averaged = (
            copy.deepcopy(self.network).requires_grad_(False) if self.recipe.average else self.network
        )
        self.step, self.seconds, self.losses = 0, 0.0, list[float]()
        self.history: list[Record] = []
        self.best: dict[str, Any] = {}
        self._resumed = load_checkpoint(job.checkpoint, job.fingerprint)
        if self._resumed:
            self.load_state_dict(self._resumed["weights"])
            self.step, self.seconds, self.losses, self.history, self.best = self._resumed["progress"]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        recipe = self.recipe
        groups = [
            {
                "params": [
                    weights
                    for name, weights in self.network.named_parameters()
                    if weights.requires_grad and name.startswith("encoder.") == in_encoder
                ],
                "base_rate": recipe.learning_rate * (recipe.encoder_rate if in_encoder else 1),
            }
            for in_encoder in (True, False)
        ]
        if recipe.optimiser == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, weight_decay=recipe.weight_decay)
        return torch.optim.AdamW(
            groups, weight_decay=recipe.weight_decay, fused=self.trainer.precision != "16-mixed"
        )

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Lightning's own clipping refuses fused optimisers. Float16 gradients are unscaled by now.
        if self.recipe.clip:
            torch.nn.utils.clip_grad_norm_(
                self.network.parameters(), self.recipe.clip, foreach=self.device.type != "mps"
            )

    def train_dataloader(self) -> DataLoader[Any]:
        return patch_loader(
            self.job, range(self.step, self.recipe.steps), self.global_rank, self.device.type == "cuda"
        )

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
        self.report((self.step, self.history[-1] if self.history else None))

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        torch.manual_seed(
            np.random.SeedSequence([self.recipe.seed, self.step, self.global_rank]).generate_state(1)[0]
        )
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["base_rate"] * rate_factor(self.step, self.recipe)
        if batch_idx == 0:
            self._train_mode()

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        with torch.autocast(self.device.type, enabled=False):
            pixels, labels, gaps = augment(batch, self.recipe)
        logits = self.network(normalise(pixels, self.job.model))
        return segmentation_loss(logits, labels, gaps, self.job.model.scheme, self.recipe)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.step += 1
        self.losses.append(float(outputs["loss"]))
        if not math.isfinite(self.losses[-1]):
            raise GeosegError(
                f"the loss is not a number at step {self.step}. Lower the recipe's learning_rate."
            )
        if self.recipe.average:
            self._update_average()
        period = math.ceil(self.recipe.steps / self.recipe.validations)
        due = self.step % period == 0 or self.step == self.recipe.steps
        if due:
            self._validate()
        if self.trainer.is_global_zero:
            if due or time.monotonic() - self._saved > CHECKPOINT_SECONDS:
                self._save()
            self.report((self.step, self.history[-1] if due else None))

    def _train_mode(self) -> None:
        for layer in self.network.modules():
            frozen = isinstance(layer, torch.nn.BatchNorm2d) and (
                self.recipe.freeze_norm or not layer.weight.requires_grad
            )
            layer.training = not frozen

    @torch.no_grad()
    def _update_average(self) -> None:
        # Early on, a long memory would hold little but the initial weights.
        decay = min(self.recipe.average, self.step / (self.step + 10))
        averaged, current = (
            [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
            for network in (self.averaged, self.network)
        )
        torch._foreach_lerp_(averaged, current, 1 - decay)

    def _validate(self) -> None:
        job, trainer = self.job, self.trainer
        own = validate(
            self.averaged.eval(), job.model, job.corpus.validation, self.global_rank, trainer.world_size
        )
        self._train_mode()
        summed = trainer.strategy.reduce(torch.from_numpy(own.counts).to(self.device), reduce_op="sum")
        counts = Confusion(summed.cpu().numpy())
        loss = sum(self.losses) / len(self.losses) if self.losses else None
        record = Record(
            step=self.step, seconds=round(self._tick(), 1), loss=loss, counts=counts.counts.tolist()
        )
        self.history.append(record)
        self.losses = []
        score = counts.miou() or 0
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
