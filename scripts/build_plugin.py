"""Build the zip for QGIS's Install from ZIP."""

import argparse
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import geoseg
from geoseg_cli.main import main
from geoseg_cli.plugin_build import EMAIL, PLUGIN, REPOSITORY, plugin_files

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=f"dist/{PLUGIN}-{geoseg.__version__}.zip")
    parser.add_argument("--repository", default=REPOSITORY, help="the project's public address")
    parser.add_argument("--email", default=EMAIL, help="the maintainer's address")
    args = parser.parse_args()
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with ZipFile(args.output, "w", ZIP_DEFLATED) as archive:
        for name, content in plugin_files(main, args.repository, args.email).items():
            archive.writestr(f"{PLUGIN}/{name}", content)
    print(args.output)
