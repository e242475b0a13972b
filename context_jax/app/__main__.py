"""Serves a page, to this machine alone, on which to erase the text in a picture."""

import argparse
import contextlib
import os
import signal
import socket
import tempfile
import threading

from context_jax.config import flags
from context_jax.utils.errors import InputError, run_command

_PORTS = range(7860, 7960)


def main() -> None:
    parser = argparse.ArgumentParser("python -m context_jax.app", description=__doc__)
    parser.add_argument("--port", type=int, help="default: the first that is free, from 7860")
    flags.add_load_flags(parser)
    args = parser.parse_args()
    args.shots = args.shots or 1  # The rest of --demo is there to choose from.
    options = flags.load_options(args)
    mark = options.pop("marks")  # Those of the page are brushed, and not in the picture.
    listener = _listen(args.port)

    import uvicorn

    from context_jax.app import server
    from context_jax.app.finding import Finder
    from context_jax.data.folder import open_folder
    from context_jax.inference.predictor import Predictor
    from context_jax.parallel import compilation

    compilation.use_cache()
    own = (
        open_folder(args.demo, options["demo_labels"]) if args.demo and args.demo.is_dir() else None
    )
    finder = Finder(Predictor.load(args.checkpoint, **options), own, mark)
    finder.warm_up()
    app = server.build(finder, options["demo_labels"])
    serve = uvicorn.Server(uvicorn.Config(app, log_level="warning", proxy_headers=False)).run

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="context_jax-") as tempfile.tempdir,  # For uploads.
        contextlib.suppress(KeyboardInterrupt),
    ):
        # In the main thread, it would take the signals and wait for the picture at hand.
        thread = threading.Thread(target=serve, args=([listener],))
        thread.start()
        print(f"Open http://127.0.0.1:{listener.getsockname()[1]} (Ctrl+C stops it)", flush=True)
        thread.join()
    # Nothing is left to save, and XLA aborts if Python winds down under a thread that is using it.
    os._exit(0 if thread.is_alive() else 1)


def _listen(port: int | None) -> socket.socket:
    for each in _PORTS if port is None else [port]:
        try:
            listener = socket.create_server(("127.0.0.1", each))
        except (OSError, OverflowError) as error:
            reason = str(error)
        else:
            # Or else each small answer would wait 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            return listener
    raise InputError(f"The page cannot be served. Try another --port. {reason}")


if __name__ == "__main__":
    run_command(main)
