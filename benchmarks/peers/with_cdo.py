"""CDO: an operator chain for each statistic, as many at a time as there are cores."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The file to write, TABLE.COLUMN.nc, and its operators
CHAINS = {
    "maps.std.nc": ["-timstd"],
    "maps.mean.nc": ["-timmean"],
    "maps.min.nc": ["-timmin"],
    "maps.max.nc": ["-timmax"],
    "monthly.mean.nc": ["-monmean", "-fldmean"],
    "seasons.mean.nc": ["-yseasmean", "-zonmean"],
}


def climate(paths: list[Path], folder: Path, cores: int) -> None:
    def run(name: str) -> None:
        subprocess.run(["cdo", "-s", "-f", "nc4", *CHAINS[name], "-mergetime", *paths, folder / name], check=True)

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(run, CHAINS))
