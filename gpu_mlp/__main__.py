"""`python -m gpu_mlp`, which is the same as `gpu-mlp`."""

import sys

from gpu_mlp.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
