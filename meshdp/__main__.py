"""`python -m meshdp`, and `torchrun -m meshdp`."""

import sys

from meshdp.cli import main

if __name__ == "__main__":
    sys.exit(main())
