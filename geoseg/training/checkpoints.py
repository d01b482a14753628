"""The state from which an interrupted run goes on."""

import pickle
from pathlib import Path
from typing import Any

import torch

from geoseg.errors import InputError

FORMAT_VERSION = 1


def save_checkpoint(path: Path, fingerprint: str, state: dict[str, Any]) -> None:
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, "fingerprint": fingerprint, **state}, file)
    draft.replace(path)


def load_checkpoint(path: Path, fingerprint: str) -> dict[str, Any] | None:
    """The saved state, or None if there is none. Only tensors and plain values are ever loaded."""
    if not path.exists():
        return None
    advice = f"To start afresh, delete {path.parent}."
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise InputError(f"{path}: the checkpoint is damaged. {advice}") from error
    if state["format_version"] != FORMAT_VERSION:
        raise InputError(f"{path}: was written by a newer geoseg; upgrade. {advice}")
    if state["fingerprint"] != fingerprint:
        raise InputError(
            f"{path}: is from an unfinished run with other data or settings. To go on with that run, "
            f"repeat its command. {advice}"
        )
    return state
