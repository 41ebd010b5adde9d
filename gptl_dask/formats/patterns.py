"""File names with `{chrom}`."""

import glob


def files_of(name: str) -> list[str]:
    if "{chrom}" not in name:
        return [name]
    return sorted(glob.glob(name.replace("{chrom}", "*")))
