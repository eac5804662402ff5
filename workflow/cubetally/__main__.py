"""`python -m cubetally` is the `cubetally` command."""

import sys

from cubetally.cli.main import main

sys.exit(main())
