"""The entry point: runs a command, and turns what goes wrong into a message."""

import sys
import warnings
from collections.abc import Sequence

from gpu_mlp.backends.errors import DeviceError
from gpu_mlp.cli.arguments import parser
from gpu_mlp.cli.notes import note

INTERRUPTED = 130  # What a shell reports for Ctrl-C.


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"Warning: {message}")
            return options.run(options) or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except ModuleNotFoundError as error:
        problem = f'This needs {error.name}. Install gpu_mlp\'s `cli` extra: pip install ".[cli]".'
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except (ValueError, TypeError, MemoryError, DeviceError) as error:
        problem = str(error)
    print(f"gpu-mlp: {problem}", file=sys.stderr)
    return 1
