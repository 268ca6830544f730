"""`python -m fatwood` is the command `fatwood`."""

import sys

from fatwood._cli.main import main

sys.exit(main())
