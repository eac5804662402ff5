"""The folders that come with the package."""

from pathlib import Path


def bundled(folder: str) -> Path:
    """The path of `envs`, `profiles` or `workflow`: inside the package in a wheel, and at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    return (package if (package / "envs").is_dir() else package.parents[1]) / folder
