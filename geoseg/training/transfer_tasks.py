"""The sources and targets of the three tasks in Zhang, Singh, Chok and Chunara 2022."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from geoseg.data.samples import Sample, chosen, values_of
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.rasters.sources import RasterSource
from geoseg.training.holdout import linked_places, place_name

_TEST_SHARE = 0.2


@dataclass(frozen=True)
class Setting:
    name: str
    source: list[Sample]
    target: list[Sample]


def settings_for(
    task: str, samples: Sequence[Sample], group_by: str, district: str | None, targets: Sequence[str]
) -> list[Setting]:
    if task == "b" and not district and not targets and samples[0].scheme == "loveda":
        district, targets = "split", ["val"]
    if samples[0].scheme != "loveda":
        # LoveDA's splits are its sets of districts, and the paper pools them. Any other's stay unseen.
        samples = [sample for sample in samples if sample.split not in ("val", "test")]
    if task != "b" and (district or targets):
        raise InputError("--district and --target belong to task b")
    groups = values_of(samples, group_by)
    if task == "a":
        return [_split("same-districts", samples, _shuffled_share(samples, groups))]
    if task == "b":
        if not (district and targets):
            raise InputError(
                "task b needs --district, the field that names districts, and --target, those to map"
            )
        wanted = {sample.image for sample in chosen(samples, {district: targets})}
        return [_split("across-districts", samples, [sample.image in wanted for sample in samples])]
    names = sorted(set(groups))
    if len(names) != 2:
        raise InputError(f"task c needs two groups, and '{group_by}' has {len(names)}: {', '.join(names)}")
    return [
        _split(f"{source}-to-{target}", samples, [group == target for group in groups])
        for source, target in (names, names[::-1])
    ]


def _shuffled_share(samples: Sequence[Sample], groups: Sequence[str]) -> list[bool]:
    """A fifth of each group's places, by name, so that every run tests on the same ones."""
    extents = []
    for sample in samples:
        with RasterSource(str(sample.image)).opened() as dataset:
            extents.append((grid := Grid.of(dataset), grid.box))
    places, held = linked_places(samples, extents), set()
    for group in sorted(set(groups)):
        own = {
            place: place_name(sample)
            for place, sample, its in zip(places, samples, groups, strict=True)
            if its == group
        }
        order = sorted(own, key=lambda place: hashlib.sha256(b"test" + own[place].encode()).digest())
        held |= set(order[: max(1, round(_TEST_SHARE * len(order)))])
    return [place in held for place in places]


def _split(name: str, samples: Sequence[Sample], in_target: Sequence[bool]) -> Setting:
    sides = [
        (replace(sample, split=None), is_target) for sample, is_target in zip(samples, in_target, strict=True)
    ]
    source, target = (
        [sample for sample, is_target in sides if is_target == wanted] for wanted in (False, True)
    )
    if not source:
        raise InputError(f"{name}: every image is in the target, and none is left to train on")
    return Setting(name, source, target)
