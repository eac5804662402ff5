"""`python -m cubetally` is the `cubetally` command."""

from cubetally.cli.main import program

program()
