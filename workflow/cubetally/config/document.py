"""Read a config file."""

from typing import Any

import yaml

from cubetally.config.text_files import read_text
from cubetally.errors import UserError


def read_config(path: str) -> dict[str, Any]:
    try:
        return yaml.safe_load(read_text(str(path)))
    except yaml.YAMLError as error:
        raise UserError(f"{path}: {error}") from None
