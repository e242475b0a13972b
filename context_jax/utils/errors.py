"""The one exception that is the user's to fix, and how commands report it."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence

_BUCKET_CLIENTS = ("gcsfs", "google.auth", "google.api_core", "aiohttp")


class InputError(ValueError):
    """A file, setting or argument is wrong. The message names it and the remedy."""


def listing(items: Sequence[str], limit: int = 20) -> str:
    """Formats `items` as indented lines, counting those past `limit`."""
    rest = [f"... and {len(items) - limit} more"] if len(items) > limit else []
    return "".join(f"\n  {item}" for item in [*items[:limit], *rest])


def is_storage_failure(error: BaseException) -> bool:
    return isinstance(error, OSError) or type(error).__module__.startswith(_BUCKET_CLIENTS)


def explanation(error: BaseException) -> str | None:
    """The message for an error that is no fault of ours, and so needs no traceback."""
    if _wants_traceback():
        return None
    if isinstance(error, InputError):
        return str(error)
    is_from_bucket = not isinstance(error, OSError) or str(error).startswith("Forbidden")
    if is_storage_failure(error) and is_from_bucket:
        return f"Cloud Storage refused a request. Check your credentials. It said: {error}"
    return None


def _wants_traceback() -> bool:
    return os.environ.get("CONTEXT_JAX_TRACEBACK", "") not in ("", "0")


def run_command(main: Callable[[], None]) -> None:
    """Runs a command, turning an InputError into its message and exit status 1."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A file's name need not be valid text.
            stream.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("context_jax")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Our libraries set up the root logger as they please.
    if not _wants_traceback():
        _quiet_storage_errors()
    warnings.filterwarnings("ignore", "Image size")  # Pillow's, at half of the limit that we state.
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if message := explanation(error):
            sys.exit(f"error: {message}")
        raise


def _quiet_storage_errors() -> None:
    """Storage libraries print pages of traceback for a failure that we go on to explain."""
    for name in ("absl", "gcsfs"):
        logging.getLogger(name).addFilter(lambda record: not record.exc_info)
    # These two come once for each array that was still being read or written.
    logging.getLogger("asyncio").addFilter(lambda x: "never retrieved" not in x.getMessage())
    report = sys.unraisablehook
    sys.unraisablehook = lambda x: str(x.exc_value) == "Event loop is closed" or report(x)
