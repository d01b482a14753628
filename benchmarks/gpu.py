"""Everything that needs a GPU: the CUDA tests, then U-Net ResNet-50 and ReDNet beside geoai and MONAI."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import geoseg
from benchmarks import peers
from benchmarks.common import parser


def main() -> bool:
    arguments = parser(__doc__)
    arguments.add_argument(
        "--peer-python", required=True, help="the Python of an environment with geoai and MONAI"
    )
    arguments.add_argument(
        "--steps", type=int, default=1000, help="of training, since random weights draw noise"
    )
    args = arguments.parse_args()
    passed = [not subprocess.call([sys.executable, "-m", "pytest", "-k", "cuda"])]
    with TemporaryDirectory() as scratch:
        for arch in "unet", "rednet":
            options = {"arch": arch, "classes": "xbd", "model_gsd": 0.47, "settings": {"window": 512}}
            trained = geoseg.train(
                args.tiles.with_name("train"), Path(scratch, arch), steps=args.steps, device="cuda", **options
            )
            given = (
                "--model",
                trained.model,
                "--peer-python",
                args.peer_python,
                "--device",
                "cuda",
                "--side",
                16,
            )
            passed.append(peers.main([*map(str, (args.tiles, *given)), "--peers", "geoai", "monai"]))
    return all(passed)


if __name__ == "__main__":
    sys.exit(not main())
