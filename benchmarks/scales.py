"""The sizes of the workloads. Targets hold at the full scale; the small one only shows that everything runs."""

from dataclasses import dataclass

from benchmarks.archives.climate import Series
from benchmarks.archives.weather import Weather
from cubetally.example.occupancy import StoreShape


@dataclass(frozen=True)
class Scale:
    occupancy: StoreShape
    dense_baselines: int
    climate: Series
    quantile_grid: Series
    large_file: Series  # ten times large_memory_mb
    large_memory_mb: int
    daily_files: int
    dry_run_files: int
    weather: Weather
    patched: Series  # twice a worker's cache


SCALES = {
    "full": Scale(
        occupancy=StoreShape(),
        dense_baselines=504,
        climate=Series(361, 720, step_hours=3),
        quantile_grid=Series(721, 1440, step_hours=12),
        large_file=Series(361, 720, step_hours=3, days=602),
        large_memory_mb=500,
        daily_files=2_000,
        dry_run_files=100_000,
        weather=Weather(90, 180, years=30),
        patched=Series(721, 1440, step_hours=6, days=30),
    ),
    "small": Scale(
        occupancy=StoreShape(channels=64, baselines=8, chunk_channels=32, chunk_baselines=8),
        dense_baselines=8,
        climate=Series(37, 72, step_hours=24),
        quantile_grid=Series(37, 72, step_hours=12),
        large_file=Series(37, 72, step_hours=3, days=60),
        large_memory_mb=500,
        daily_files=40,
        dry_run_files=500,
        weather=Weather(10, 12, years=4),
        patched=Series(91, 180, step_hours=6, days=3),
    ),
}
