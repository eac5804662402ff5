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
GRID = "gridtype=lonlat\nxsize=144\nysize=72\nxfirst=1.25\nxinc=2.5\nyfirst=-88.75\nyinc=2.5\n"


def climate(paths: list[Path], folder: Path, cores: int) -> None:
    def run(name: str) -> None:
        subprocess.run(["cdo", "-s", "-f", "nc4", *CHAINS[name], "-mergetime", *paths, folder / name], check=True)

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(run, CHAINS))


def daily(paths: list[Path], folder: Path, cores: int) -> None:
    """One chain, which CDO runs on one core. `mergetime`, which checks the order of time, is slower than `cat`."""
    name = "monthly.mean.nc"
    subprocess.run(["cdo", "-s", "-f", "nc4", *CHAINS[name], "-cat", *paths, folder / name], check=True)


def regridding(paths: list[Path], folder: Path, cores: int) -> None:
    """Makes the weights once, and takes each month's mean before regridding it."""

    def cdo(*words: str | Path) -> None:
        subprocess.run(["cdo", "-s", "-f", "nc4", *words], check=True, cwd=folder)

    (folder / "grid.txt").write_text(GRID)
    cdo("-P", str(cores), "gencon,grid.txt", "-seltimestep,1", paths[0], "weights.nc")
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(lambda path: cdo("remap,grid.txt,weights.nc", "-monmean", path, path.name), paths))
    cdo("mergetime", *(path.name for path in paths), "coarse.mean.nc")
