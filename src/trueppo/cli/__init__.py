"""The `trueppo` command. It parses first and imports later, so `--help` needs no torch."""

import io
import logging
import os
import sys
from collections.abc import Sequence

from trueppo.cli.parser import parse
from trueppo.errors import Error, reporting_exits
from trueppo.system import machine


def main(argv: Sequence[str] | None = None) -> int:
    logger, handler = logging.getLogger("trueppo"), _ToStandardError()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        arguments = parse(argv)
        if argv is None:
            machine.tune_process()
            if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the locale
                sys.stdout.reconfigure(errors="backslashreplace")
        from trueppo.cli import commands

        with reporting_exits():
            status: int = getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
        return status
    except Error as error:
        print(f"trueppo: {error}", file=sys.stderr)
        return error.exit_status
    except MemoryError:
        print(
            "trueppo: Out of memory. Lower num_envs, rollout_steps or the network's size.",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt as interruption:
        print(str(interruption) or "Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a progress bar swaps it for one that prints above the bar.
        print(record.getMessage(), file=sys.stderr, flush=True)
