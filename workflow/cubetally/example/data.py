"""Create the two archives that config/config.yaml reads."""

import shutil
from pathlib import Path

from cubetally.system.atomic import published, remove_drafts
from cubetally.system.extras import import_extra

OBSERVATION_STARTS = (1735732800, 1738411200, 1740830400)  # the archive names a store by its Unix time
SCENARIOS = ("A1B", "E1")
CREDIT = """\
Annual mean air temperature over North America, 1860-2099, from the Met Office Unified Model,
under the A1B and E1 scenarios. Copied unchanged from the iris-sample-data package.
(c) British Crown copyright, 2018. Used under the UK Open Government Licence.
"""


def prepare(folder: Path = Path("example-data")) -> None:
    """Create whichever archive is absent from `folder`. Each appears whole or not at all."""
    for name, write in (("occupancy", _simulate_observations), ("climate", _copy_scenarios)):
        if not (folder / name).exists():
            remove_drafts(folder)
            with published(folder / name) as draft:
                draft.mkdir()
                write(draft)


def _simulate_observations(folder: Path) -> None:
    from cubetally.example.occupancy import StoreShape, observe, write_store

    for number, start in enumerate(OBSERVATION_STARTS):
        shape = StoreShape(channels=128, baselines=6, chunk_channels=128, chunk_baselines=6, azimuth_first=number == 1)
        write_store(folder / f"{start}.zarr", shape, observe(start, hours=24, filled=0.9), start)


def _copy_scenarios(folder: Path) -> None:
    iris_sample_data = import_extra("iris_sample_data", "example", "The example's climate data")
    for scenario in SCENARIOS:
        name = f"{scenario}_north_america.nc"
        shutil.copyfile(Path(iris_sample_data.path) / name, folder / name)
    (folder / "CREDIT.txt").write_text(CREDIT)
