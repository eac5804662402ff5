"""The folders that come with the package."""

from pathlib import Path


def bundled(folder: str) -> Path:
    """`envs`, `profiles` or `workflow`. A wheel holds them inside the package; a checkout, at its top."""
    package = Path(__file__).resolve().parents[1]
    return (package if (package / "envs").is_dir() else package.parents[1]) / folder
