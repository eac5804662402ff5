"""`run`: the workflow, started from Python."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from cubetally.config.keywords import plain
from cubetally.config.loading import load_settings
from cubetally.config.paths import concealed
from cubetally.config.yaml_aliases import require_few_repeats
from cubetally.errors import UserError, warn
from cubetally.system.scratch import choose_scratch
from cubetally.system.threads import core_count

WARNING = "Warning: "
ERROR = re.compile(r"^(?:\w*Error|\w+Exception)\b:? ?", re.MULTILINE)
LINES_OF_A_FAILURE = 20


def run(config: str | os.PathLike[str] | Mapping[str, Any], *arguments: str, cores: int | None = None) -> None:
    """Run the workflow, as `cubetally run` does. A rerun does only what is new or changed.

        cubetally.run("my.yaml", "tables", cores=4)

    Args:
        config: The path of a YAML or JSON config, or its content as a dict.
        *arguments: Targets and options, as on the command line, such as `"tables"` or `"--profile=slurm"`.
        cores: The cores to use; by default all.

    Raises:
        UserError: If the run stops. The finished work is kept.

    Warns:
        DataWarning: For each of the run's warnings.
    """
    options = [] if cores is None else [f"--cores={core_count(cores)}"]
    with ExitStack() as stack:
        if isinstance(config, Mapping):
            require_few_repeats(config)
            content = concealed(plain(config))
            load_settings(content)  # names a mistake at once, and no temporary file
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".json", dir=choose_scratch().folder))
            json.dump(content, file)
            file.flush()
            config = file.name
        command = [sys.executable, "-P", "-m", "cubetally", "run", os.path.abspath(os.path.expanduser(config))]
        status, lines, warnings = _relayed([*command, *arguments, *options])
    for warning in warnings:
        warn(warning)
    if status:
        said = "".join(lines)
        first = ERROR.search(said)
        raise UserError((said[first.end() :] if first else "".join(lines[-LINES_OF_A_FAILURE:])).strip())


def _relayed(command: list[str]) -> tuple[int, list[str], list[str]]:
    """The exit status, the lines shown, and the warnings. A notebook shows only what goes through `sys.stderr`."""
    lines: list[str] = []
    warnings: list[str] = []
    in_warning = False
    streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, errors="backslashreplace", **streams) as child:
        assert child.stdout
        try:
            for line in child.stdout:
                if line.startswith(WARNING):
                    in_warning = True
                    warnings.append(line.removeprefix(WARNING))
                elif in_warning := in_warning and line.startswith("  "):
                    warnings[-1] += line
                else:
                    lines.append(line)
                    sys.stderr.write(line)
        except KeyboardInterrupt:  # a notebook's interrupt reaches only its own process
            child.send_signal(signal.SIGINT)
            child.communicate()
            raise
    return child.returncode, lines, list(dict.fromkeys(warning.strip() for warning in warnings))
