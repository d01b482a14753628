"""The network that a run starts from, and the model that it will become."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from geoseg.errors import InputError
from geoseg.models.architectures.encoders import load_pretrained
from geoseg.models.architectures.registry import (
    FREE_SIZE_ARCHITECTURES,
    build_network,
    load_network,
    new_architecture,
)
from geoseg.models.foreign import ForeignModel
from geoseg.models.loading import ModelOptions, find_model, load_model
from geoseg.models.model import NORMALISATIONS, Architecture, Model
from geoseg.training.corpus import Corpus, TrainingData
from geoseg.training.drawn_damage import undamaged_channel
from geoseg.training.recipes import Recipe

logger = logging.getLogger(__name__)

_MARGIN, _WINDOW = 16, 1024
_DEFAULT_ARCHITECTURE = "swift"


def initial_model(recipe: Recipe) -> Model | None:
    if recipe.init is None:
        return None
    found = find_model(recipe.init)
    if found is None or found.weights is None:
        raise InputError(f"--init {recipe.init}: give a bundled model's name or a model folder")
    if isinstance(found, ForeignModel):
        # Training settles the classes, the scale and the normalisation anew.
        unnamed = [f"class-{n}" for n in range(max(2, found.output_channels or 0))]
        return load_model(
            recipe.init, ModelOptions(unnamed, "native", "imagenet" if found.input_channels == 3 else "-1..1")
        )
    return found


def teacher_model(recipe: Recipe) -> Model | None:
    if recipe.teacher is None:
        return None
    found = find_model(recipe.teacher)
    if not isinstance(found, Model) or found.weights is None:
        raise InputError(f"teacher {recipe.teacher}: give a bundled model's name or a geoseg model folder")
    return found


def check_teacher(teacher: Model, model: Model, pairs: bool) -> None:
    alike = {
        "classes": teacher.scheme.names == model.scheme.names,
        "bands": (teacher.bands, teacher.band_numbers) == (model.bands, model.band_numbers),
        "resolution": teacher.gsd == model.gsd,
    }
    if others := [name for name, is_alike in alike.items() if not is_alike]:
        raise InputError(f"teacher {teacher.name}: must have this run's {' and '.join(others)}")
    if pairs and not teacher.takes_before:
        raise InputError(f"teacher {teacher.name}: has no head for pairs. Add --set pairs=0.")


def architecture_for(recipe: Recipe, initial: Model | None) -> Architecture:
    """The recipe's choice, completed from the initial model."""
    inherited = initial.architecture if initial else None
    if inherited and recipe.arch in (None, inherited.name) and not recipe.encoder:
        return replace(inherited, options={**inherited.options, **recipe.arch_options})
    name = recipe.arch or (inherited.name if inherited else _DEFAULT_ARCHITECTURE)
    encoder = recipe.encoder or (
        inherited.options.get("encoder_name") if inherited and name != "enet" else None
    )
    return new_architecture(name, encoder, recipe.arch_options)


def can_learn_pairs(architecture: Architecture, recipe: Recipe, initial: Model | None) -> bool:
    """A model that has one head is not given a second unasked, since a short run would not teach it."""
    by_default = architecture.name == "swift" and (initial is None or initial.takes_before)
    return bool(recipe.pairs and recipe.arch_options.get("pairs", by_default))


def check_batch_size(architecture: Architecture, recipe: Recipe) -> None:
    # They pool a patch to one value per channel, which batch norm cannot work with.
    if recipe.batch_size == 1 and architecture.name.startswith("deeplab") and not recipe.freeze_norm:
        raise InputError(f"{architecture.name} needs a --batch-size of 2 or more")


def check_labels(corpus: Corpus, data: TrainingData, recipe: Recipe, starts_trained: bool) -> None:
    """Refuse data from which the recipe cannot learn what it is asked to."""
    if corpus.target and not starts_trained:
        raise InputError(
            f"{recipe.init}: does not map the source's classes ({', '.join(corpus.scheme.names)}), so it "
            "cannot label the target. Train it on the source first."
        )
    if (data.needs_pairs or recipe.arch_options.get("pairs")) and not corpus.has_pairs:
        raise InputError(
            "training on pairs needs before images, classes that are damage grades, and --arch swift. "
            "To give a model with one head a second, add --set 'arch_options={pairs = true}'."
        )
    if recipe.drawn_damage and undamaged_channel(corpus.scheme) is None:
        raise InputError("drawn_damage needs classes with a background, and damaged and undamaged buildings")
    if starts_trained and recipe.anchor:
        _check_fine_tuning_labels(corpus, data.origin)


def _check_fine_tuning_labels(corpus: Corpus, origin: Path) -> None:
    """Shown only damaged buildings, a model soon calls every building damaged, and the reverse."""
    totals = sum(scene.trainable_counts().sum(axis=0) for scene in corpus.train)
    kinds = {entry.damaged for entry in corpus.scheme.grades} - {None}
    seen = {
        entry.damaged
        for entry, pixels in zip(corpus.scheme.classes, np.asarray(totals), strict=True)
        if pixels
    }
    if missing := kinds - seen:
        kind = "damaged" if True in missing else "undamaged"
        raise InputError(
            f"{origin}: there are no {kind} buildings to train on, "
            "so the model would forget them. Label some too."
        )


def planned_model(
    output: Path, architecture: Architecture, corpus: Corpus, recipe: Recipe, initial: Model | None
) -> Model:
    bands = len(corpus.bands)
    mean, std = NORMALISATIONS["imagenet"] if bands == 3 else ((0.45,) * bands, (0.225,) * bands)
    # These networks pool or attend over the whole window, so they work best at the size they saw.
    fixed = architecture.name not in FREE_SIZE_ARCHITECTURES or recipe.resize is not None
    inherited = initial.window[0] if initial and not initial.fixed_window else _WINDOW
    window = recipe.crop if fixed else recipe.window or inherited
    options = {**architecture.options, "in_channels": bands, "classes": len(corpus.scheme.classes)}
    # Without pairs to train on, the second head stays of use only while the trunk barely moves.
    stays_near = recipe.pairs and recipe.anchor and initial and initial.scheme.names == corpus.scheme.names
    if (options.pop("pairs", False) and stays_near) or corpus.has_pairs:
        options["pairs"] = True
    try:
        return Model(
            name=output.name,
            scheme=corpus.scheme,
            bands=corpus.bands,
            mean=initial.mean if initial else mean,
            std=initial.std if initial else std,
            gsd=corpus.gsd,
            window=(window, window),
            margin=min(_MARGIN, window // 8),
            fixed_window=fixed,
            architecture=replace(architecture, options=options),
            band_numbers=corpus.band_numbers,
        )
    except ValueError as error:
        raise InputError(f"the recipe gives no valid model: {error}") from error


def starting_network(
    model: Model, recipe: Recipe, initial: Model | None, resuming: bool, pairs: bool
) -> tuple[torch.nn.Module, bool]:
    """The network with its first weights, and whether those already map the model's classes."""
    assert model.architecture is not None
    torch.manual_seed(recipe.seed)
    network, complete = build_network(model.architecture), False
    encoder = model.architecture.options.get("encoder_name")
    if initial:
        complete = _copy_weights(network, model, initial)
    elif encoder and recipe.pretrained and not resuming:
        load_pretrained(network.encoder, encoder, len(model.bands))
    _freeze(network, model, recipe.freeze_stride, pairs)
    return network, complete


def _copy_weights(network: torch.nn.Module, model: Model, initial: Model) -> bool:
    assert model.architecture is not None and initial.architecture is not None
    own, given = network.state_dict(), load_network(initial).state_dict()
    same_network = model.architecture.name == initial.architecture.name
    same_classes = model.scheme.names == initial.scheme.names

    def carries_over(name: str) -> bool:
        wanted = name.startswith("encoder.") or (same_network and (same_classes or "_head" not in name))
        return wanted and name in given and given[name].shape == own[name].shape

    missing = [name for name in own if not carries_over(name)]
    if len(missing) == len(own) or any(name.startswith("encoder.") for name in missing):
        raise InputError(
            f"--init {initial.name}: its encoder is not the one asked for, so its weights do not fit"
        )
    network.load_state_dict({name: given[name] for name in own if carries_over(name)}, strict=False)
    if missing:
        fresh = "heads that it lacks" if same_network else "decoder and classifier"
        logger.info("Starting from %s. The %s start afresh.", initial.name, fresh)
    return not missing


def _freeze(network: torch.nn.Module, model: Model, stride: int, pairs: bool) -> None:
    """Freeze the encoder up to `stride`, and layers that never run, whose gradients DDP would wait for."""
    blank = torch.zeros(1, len(model.bands), *(model.window if model.fixed_window else (64, 64)))

    def needed_for(output: torch.Tensor) -> list[bool]:
        return [g is not None for g in torch.autograd.grad(output.sum(), weights, allow_unused=True)]

    weights = list(network.eval().parameters())
    trained = needed_for(torch.cat(network(blank, blank)) if pairs else network(blank))
    if stride > 1 and hasattr(network, "encoder"):
        early = needed_for(network.get_submodule("encoder")(blank)[stride.bit_length() - 1])
        trained = [used and not is_early for used, is_early in zip(trained, early, strict=True)]
    for tensor, is_trained in zip(weights, trained, strict=True):
        tensor.requires_grad_(is_trained)
    network.train()
