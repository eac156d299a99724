import argparse
from datetime import datetime

from kdedge.wording import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete it all; runs and bundles do not depend on it")


def main(args: argparse.Namespace) -> int:
    from kdedge.data import cache

    if args.clear:
        print(f"Freed {cache.clear() / 1e6:.1f} MB in {cache.cache_folder()}")
        return 0
    files = {path.name: path.stat() for path in cache.entries()}
    rows = [
        [name, f"{file.st_size / 1e6:.1f}", f"{datetime.fromtimestamp(file.st_mtime):%Y-%m-%d %H:%M}"]
        for name, file in files.items()
    ]
    if rows:
        print(table([["entry", "MB", "written"], *rows]))
    print(f"{sum(file.st_size for file in files.values()) / 1e6:.1f} MB in {cache.cache_folder()}")
    return 0
