"""A simulated observation of the MeerKAT telescope: where it points, and the interference that it sees there."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

HOURS = np.arange(24)
ELEVATIONS = np.arange(10, 90, 10)
AZIMUTHS = np.arange(0, 360, 15)
UHF_BAND = (544e6, 1088e6)
SITE_LATITUDE = np.radians(-30.7)
DUMPS_PER_HOUR = 450  # of 8 s. In each, every baseline takes one sample of every channel


class Pointing(NamedTuple):
    """Indices into HOURS, ELEVATIONS and AZIMUTHS."""

    hour: int
    elevation: int
    azimuth: int


@dataclass(frozen=True)
class Emitter:
    """A source of interference: its band in Hz, its direction in degrees, and how often it is flagged at most."""

    low: float
    high: float
    azimuth: float
    strength: float


EMITTERS = (
    Emitter(574e6, 590e6, 135, 0.6),  # television
    Emitter(622e6, 646e6, 135, 0.9),
    Emitter(702e6, 726e6, 300, 0.7),
    Emitter(766e6, 790e6, 135, 0.5),
    Emitter(880e6, 915e6, 60, 0.15),  # GSM uplink
    Emitter(925e6, 960e6, 60, 0.95),  # GSM downlink
    Emitter(1025e6, 1088e6, 210, 0.3),  # aircraft
)


def frequencies(channels: int) -> np.ndarray:
    """The frequency of each channel of the UHF band, in Hz."""
    return np.linspace(*UHF_BAND, channels, endpoint=False)


def track(random: np.random.Generator, hours: np.ndarray) -> np.ndarray:
    """Follow a random source across the sky: a `Pointing` for each time, with elevation -1 while it is down."""
    declination = np.arcsin(random.uniform(-1, 0.7))
    angle = np.radians(15 * hours + random.uniform(0, 360))
    up = np.sin(SITE_LATITUDE) * np.sin(declination) + np.cos(SITE_LATITUDE) * np.cos(declination) * np.cos(angle)
    north = np.cos(SITE_LATITUDE) * np.sin(declination) - np.sin(SITE_LATITUDE) * np.cos(declination) * np.cos(angle)
    east = -np.cos(declination) * np.sin(angle)
    elevations = np.searchsorted(ELEVATIONS, np.degrees(np.arcsin(up)), side="right") - 1
    azimuths = np.searchsorted(AZIMUTHS, np.degrees(np.arctan2(east, north)) % 360, side="right") - 1
    return np.column_stack([hours.astype(int) % len(HOURS), elevations, azimuths])


def probability(pointing: Pointing, frequency: np.ndarray) -> np.ndarray:
    """The chance of a flag at each frequency: highest towards an emitter, near the horizon, and by day."""
    height = np.exp((ELEVATIONS[0] - ELEVATIONS[pointing.elevation]) / 45)
    daylight = 0.85 + 0.15 * np.cos(np.radians(15 * (pointing.hour - 13)))
    chance = np.full(len(frequency), 0.001, "f4")
    for emitter in EMITTERS:
        towards = np.exp(1.5 * (np.cos(np.radians(AZIMUTHS[pointing.azimuth] - emitter.azimuth)) - 1))
        inside = (frequency >= emitter.low) & (frequency < emitter.high)
        chance[inside] += emitter.strength * (0.15 + 0.85 * towards) * height * daylight
    return chance


def samples(
    random: np.random.Generator, pointing: Pointing, dumps: int, frequency: np.ndarray, baselines: int
) -> dict[str, np.ndarray]:
    """The flagged samples (`master`) and all samples (`counter`), by channel and baseline, after so many dumps."""
    lost = random.poisson(dumps / 3000, (len(frequency), 1)) + random.poisson(dumps / 120, baselines)
    counter = np.maximum(dumps - lost, 0).astype("f4")
    chance = probability(pointing, frequency)[:, None] * random.uniform(0.6, 1, baselines).astype("f4")
    expected = counter * chance
    # The normal approximation of the binomial, which is much quicker to draw.
    flagged = expected + np.sqrt(expected * (1 - chance)) * random.standard_normal(counter.shape, "f4")
    return {"master": np.clip(np.rint(flagged), 0, counter).astype("u2"), "counter": counter.astype("u2")}
