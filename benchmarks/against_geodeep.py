"""Time `geoseg predict` beside GeoDeep, as whole processes, on the same weights in float32."""

import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

import geoseg
from benchmarks.common import GEOSEG, confusion, f1_scores, parser, tile_pairs, timed, verdict, write_mosaic

GEODEEP = """
import sys, geodeep, geodeep.segmentation
raster, model, output = sys.argv[1:]
geodeep.segmentation.save_mask_to_raster(raster, geodeep.segment(raster, model), output)
"""


def geodeep_model(model: str, folder: Path, window: int, overlap_percent: int) -> Path:
    path = geoseg.export(model, folder / f"{window}-{overlap_percent}.onnx", logits=True, window=window)
    proto = onnx.load(path)
    next(entry for entry in proto.metadata_props if entry.key == "tiles_overlap").value = str(overlap_percent)
    onnx.save(proto, path)
    return path


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--peer-python", required=True, help="the Python of an environment with geodeep")
    arguments.add_argument("--repeats", type=int, default=3)
    args = arguments.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        mosaic = folder / "mosaic.tif"
        truth = write_mosaic(args.tiles, mosaic)
        predict = [
            GEOSEG,
            "predict",
            "-q",
            "--device",
            "cpu",
            "--overwrite",
            "-o",
            folder,
            "--model",
            args.model,
        ]

        def peer(window: int, overlap: int) -> tuple[list[object], Path]:
            graph, output = (
                geodeep_model(args.model, folder, window, overlap),
                folder / f"{window}-{overlap}.tif",
            )
            return [args.peer_python, "-c", GEODEEP, mosaic, graph, output], output

        contenders = {"geoseg, with polygons": ([*predict, mosaic], folder / "mosaic_classes.tif")}
        for overlap in 5, 0:
            tried = {window: peer(window, overlap) for window in (384, 512, 1024)}
            best = min(tried, key=lambda window: timed(*tried[window][0]).seconds)
            contenders[f"GeoDeep, best window ({best} px), {overlap}% overlap"] = tried[best]
        # Taking turns spreads a noisy machine's slow spells over all of them.
        rounds = [[timed(*command) for command, _ in contenders.values()] for _ in range(args.repeats)]
        print(f"{truth.size / 1e6:.1f} Mpx, {args.model}, median of {args.repeats}")
        results = []
        for (name, (_, output)), runs in zip(contenders.items(), zip(*rounds, strict=True), strict=True):
            seconds, f1 = statistics.median(run.seconds for run in runs), f1_scores(confusion(truth, output))
            print(f"{name}: {seconds:.2f} s, {max(run.peak_mb for run in runs)} MB, F1 {f1}")
            results.append((seconds, f1))
        tile = statistics.median(timed(*predict, tile_pairs(args.tiles)[0][0]).seconds for _ in range(5))
        usage = statistics.median(timed(GEOSEG, "--help").seconds for _ in range(5))
    (ours, our_f1), (theirs, their_f1) = results[0], min(results[1:], key=lambda result: result[0])
    shortfall = max(their_f1[name] - our_f1[name] for name in our_f1)
    verdicts = [
        verdict(f"1.25x GeoDeep at its best: {theirs / ours:.2f}x", theirs / ours >= 1.25),
        verdict(f"every F1 within 0.005 of GeoDeep's: worst {-shortfall:+.4f}", shortfall <= 0.005),
        verdict(f"one tile in under 2 s: {tile:.2f} s", tile < 2),
        verdict(f"--help in under 0.3 s: {usage:.2f} s", usage < 0.3),
    ]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
