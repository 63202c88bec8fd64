"""Where the `inturn` command starts."""

import gc
from typing import NoReturn


def main() -> NoReturn:
    # What imports make lives to the end. Searching it for garbage, now and at exit, is a sixth of a short command.
    gc.disable()
    from inturn import cli

    gc.freeze()
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
