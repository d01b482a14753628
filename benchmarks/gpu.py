"""Everything that needs a GPU: the CUDA tests, then U-Net ResNet-50 and ReDNet beside geoai and MONAI."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import geoseg
from benchmarks import peers
from benchmarks.common import parser

CUDA_TESTS = "tests/inference/test_torch_runtime.py", "tests/models/test_rednet.py"


def trained(arch: str, tiles: Path, folder: Path) -> Path:
    """Briefly: the weights do not change the network's time, but random ones would draw noise to trace."""
    if not (folder / arch / "model.json").exists():
        options = {"pretrained": False, "classes": "xbd", "model_gsd": 0.47, "settings": {"window": 512}}
        geoseg.train(tiles, folder / arch, arch=arch, steps=400, device="cuda", **options)
    return folder / arch


def main() -> bool:
    arguments = parser(__doc__)
    arguments.add_argument("--trained", type=Path, help="a folder that keeps the two models between runs")
    arguments.epilog = "Other options are those of benchmarks.peers, which needs --peer-python."
    args, others = arguments.parse_known_args()
    passed = [not subprocess.call([sys.executable, "-m", "pytest", "-q", "-k", "cuda", *CUDA_TESTS])]
    with TemporaryDirectory() as scratch:
        for arch in "unet", "rednet":
            model = trained(arch, args.tiles.with_name("train"), args.trained or Path(scratch))
            given = args.tiles, "--model", model, "--device", "cuda", "--side", 12, *others
            passed.append(peers.main([*map(str, given), "--peers", "geoai", "monai"]))
    return all(passed)


if __name__ == "__main__":
    sys.exit(not main())
