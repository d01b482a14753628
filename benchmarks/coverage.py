"""How often the audit's 95% intervals hold the true value, in simulated places of known accuracy."""

from functools import cache

import numpy as np

from geoseg.evaluation.intervals import MIN_BLOCKS, Bootstrap, intervals
from geoseg.evaluation.scores import mean_over


def places(
    random: np.random.Generator, count: int, skill: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per place and class: the hits of two maps, and the union. Sizes are skewed and errors go together."""
    present = random.random((count, 4)) < [1, 0.9, 0.7, 0.5]
    unions = present * random.lognormal(np.log([50_000, 5000, 1000, 500]), [0.2, 0.8, 0.8, 0.8], (count, 4))
    quality = (
        skill
        + np.array([2.5, 0.5, -1, 0])
        + random.normal(0, 0.6, (count, 1))
        + random.normal(0, 0.5, (count, 4))
    )
    better = quality + random.normal(0.2, 0.3, (count, 4))
    return unions / (1 + np.exp(-quality)), unions / (1 + np.exp(-better)), unions


@cache
def true_ious(skill: float) -> np.ndarray:
    *hits, unions = places(np.random.default_rng(0), 400_000, skill)
    return np.sum(hits, axis=1) / unions.sum(axis=0)


def coverage(blocks: int, trials: int) -> dict[str, float]:
    """For a class's IoU, mIoU, the gap between two groups, and the paired change between two maps."""
    random, bootstrap, cells = np.random.default_rng(1), Bootstrap(2 * blocks), np.arange(blocks)
    (first, second), (other_group, _) = true_ious(0), true_ious(-0.5)
    held: dict[str, list[bool]] = {"class": [], "miou": [], "gap": [], "change": []}
    for _ in range(trials):
        *hits, unions = places(random, blocks, 0)
        a, b = (bootstrap.ratios(cells, each, unions) for each in hits)
        c = bootstrap.ratios(cells + blocks, *places(random, blocks, -0.5)[::2])
        mean = mean_over(a, c)
        cases = [
            ("miou", mean @ first, [(mean, a)]),
            ("gap", mean @ (first - other_group), [(mean, a), (-mean, c)]),
        ]
        cases += [("change", mean @ (second - first), [(mean, b), (-mean, a)])]
        cases += [("class", first[n], [(np.eye(4)[n], a)]) for n in range(4) if a.blocks[n] >= MIN_BLOCKS]
        for name, truth, terms in cases:
            ((low, high),) = intervals(*terms)
            held[name].append(low <= truth <= high)
    return {name: round(float(np.mean(results)), 3) for name, results in held.items()}


if __name__ == "__main__":
    for count in 6, 10, 15, 30, 60, 200:
        print(f"{count} blocks: {coverage(count, 2000)}")
