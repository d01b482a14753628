"""Time `geoseg predict` beside other tools, as whole processes, and beside its own bare network."""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch

import geoseg
from benchmarks.common import GEOSEG, confusion, f1_scores, parser, timed, verdict, write_mosaic
from geoseg.inference.runtimes.devices import open_runtime
from geoseg.models.architectures.registry import load_network
from geoseg.models.loading import load_model

PROGRAMS = Path(__file__).with_name("peer_programs.py")
# Overlaps as shares of the window: the tool's fastest, then its usual one or geoseg's.
OVERLAPS = {"geodeep": (0, 0.05), "geoai": (0, 0.0625), "geo_inference": (0.5,), "monai": (0, 0.0625)}
# What goes before and after geoseg's command. The cap does not reach the other tools' runtimes.
VARIANTS = {
    "auto": ([], []),
    "float32": ([], ["--precision", "float32"]),
    "AVX2": (["env", "ONEDNN_MAX_CPU_ISA=AVX2"], []),
}


class FromRawPixels(torch.nn.Module):
    def __init__(self, model, softmax):
        super().__init__()
        self.network, self.softmax = load_network(model), softmax
        self.register_buffer("mean", 255 * torch.tensor(model.mean)[:, None, None])
        self.register_buffer("std", 255 * torch.tensor(model.std)[:, None, None])

    def forward(self, pixels):
        logits = self.network(((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last))
        return logits.float().softmax(1) if self.softmax else logits


def peer_model(tool: str, model: str, path: Path, window: int, overlap: float) -> Path:
    if tool != "geodeep":
        network = FromRawPixels(load_model(model), softmax=tool == "geo_inference").eval()
        torch.jit.trace(network, torch.zeros(2, 3, window, window), check_trace=False).save(
            path.with_suffix(".pt")
        )
        return path.with_suffix(".pt")
    proto = onnx.load(path := geoseg.export(model, path.with_suffix(".onnx"), logits=True, window=window))
    next(entry for entry in proto.metadata_props if entry.key == "tiles_overlap").value = str(
        round(100 * overlap)
    )
    onnx.save(proto, path)
    return path


def bare_throughput(name: str, device: str) -> float:
    """Megapixels a second of windows through the network alone, as `predict` runs it."""
    model = load_model(name)
    runtime = open_runtime(model, device)
    batch = [
        np.random.default_rng(0).integers(0, 256, (3, *model.window), np.uint8)
    ] * runtime.engine.windows_per_side**2

    def run_for(seconds: float) -> int:
        count, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end:
            count += sum(1 for _ in runtime.run(batch))
        return count

    threads = runtime.prepare(model.window, 1000)
    with ThreadPoolExecutor(threads) as pool:
        for seconds in 1, 5:  # the first round warms up
            started = time.perf_counter()
            windows = sum(pool.map(run_for, [seconds] * threads))
    return windows * batch[0][0].size / 1e6 / (time.perf_counter() - started)


def main(given: list[str] | None = None) -> bool:
    arguments = parser(__doc__)
    arguments.add_argument("--peer-python", required=True, help="the Python of an environment with the tools")
    arguments.add_argument("--peers", nargs="+", choices=OVERLAPS, default=["geodeep"])
    arguments.add_argument("--peer-model", help="other weights for the tools; the target is then 5x")
    arguments.add_argument("--device", default="cpu")
    arguments.add_argument("--window", type=int, default=512, help="the tools' window")
    arguments.add_argument("--side", type=int, default=6, help="tiles along a side of the mosaic")
    arguments.add_argument("--repeats", type=int, default=3)
    args = arguments.parse_args(given)
    with TemporaryDirectory() as scratch:
        folder, contenders = Path(scratch), {}
        truth = write_mosaic(args.tiles, mosaic := folder / "mosaic.tif", args.side)
        for name, (before, after) in VARIANTS.items():
            if before and args.device != "cpu":
                continue
            options = "--device", args.device, "--model", args.model, "--overwrite", "-q", *after
            command = [*before, GEOSEG, "predict", mosaic, "-o", folder / name, *options]
            contenders[f"geoseg, {name}"] = command, folder / name / "mosaic_classes.tif"
        for tool in args.peers:
            for overlap in OVERLAPS[tool]:
                output = folder / f"{tool}-{round(100 * overlap)}.tif"
                model = peer_model(tool, args.peer_model or args.model, output, args.window, overlap)
                settings = args.window, round(overlap * args.window), args.device
                contenders[f"{tool}, {overlap:.0%} overlap"] = (
                    [args.peer_python, PROGRAMS, tool, mosaic, model, output, *settings],
                    output,
                )
        # Taking turns spreads a noisy machine's slow spells over all of them.
        rounds = [[timed(*command) for command, _ in contenders.values()] for _ in range(args.repeats)]
        print(f"{truth.size / 1e6:.1f} Mpx, {args.model}, median of {args.repeats}")
        results = {}
        for (name, (_, output)), runs in zip(contenders.items(), zip(*rounds, strict=True), strict=True):
            seconds, f1 = statistics.median(run.seconds for run in runs), f1_scores(confusion(truth, output))
            print(f"{name}: {seconds:.2f} s, {max(run.peak_mb for run in runs)} MB, F1 {f1}")
            results[name] = seconds, f1
    (ours, our_f1), (exact, _) = results["geoseg, auto"], results["geoseg, float32"]
    peers = [result for name, result in results.items() if not name.startswith("geoseg")]
    theirs, their_f1 = min(peers, key=lambda result: result[0])
    margin, bare = (
        min(our_f1[name] - their_f1[name] for name in our_f1),
        bare_throughput(args.model, args.device),
    )
    ratio, least_margin = (5, 0) if args.peer_model else (3, -0.005)
    share, least_share = truth.size / 1e6 / ours / bare, 0.65 if args.device == "cpu" else 0.7
    targets = {
        f"{ratio}x the fastest tool: {theirs / ours:.2f}x; in float32 {theirs / exact:.2f}x": (
            theirs / ours >= ratio
        ),
        f"every F1 at least {least_margin:+} from that tool's: worst {margin:+.4f}": margin >= least_margin,
        f"{least_share:.0%} of the bare network's {bare:.1f} Mpx/s: {share:.0%}": share >= least_share,
    }
    if args.device == "cpu":
        capped = theirs / results["geoseg, AVX2"][0]
        targets[f"{0.8 * ratio:g}x when capped to AVX2: {capped:.2f}x"] = capped >= 0.8 * ratio
    met = [verdict(*target) for target in targets.items()]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
