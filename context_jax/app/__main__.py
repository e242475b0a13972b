"""Serves a page, to this machine alone, on which to erase the text in an image."""

import argparse
import importlib.util
import os
import signal
import tempfile

from context_jax.config import flags
from context_jax.utils.errors import InputError, run_command

_MOST_UPLOAD = "100mb"


def main() -> None:
    parser = argparse.ArgumentParser("python -m context_jax.app", description=__doc__)
    parser.add_argument("--port", type=int, help="default: the first that is free, from 7860")
    flags.add_load_flags(parser)
    args = parser.parse_args()
    args.shots = args.shots or 1  # The rest of --demo is there to choose from.
    options = flags.load_options(args)
    if not importlib.util.find_spec("gradio"):
        raise InputError(
            'The page needs Gradio. In the context_jax folder, run: pip install -e ".[app]"'
        )

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that uploads are deleted.
    # Gradio serves whatever is in its folder, which by default all its apps share.
    with tempfile.TemporaryDirectory(prefix="context_jax-") as uploads:
        os.environ.update(GRADIO_TEMP_DIR=uploads, GRADIO_ANALYTICS_ENABLED="False")
        os.environ.pop("GRADIO_ALLOWED_PATHS", None)

        import gradio as gr

        from context_jax.app import page, request
        from context_jax.data.folder import open_folder
        from context_jax.inference.predictor import Predictor
        from context_jax.parallel import compilation

        compilation.use_cache()
        predictor = Predictor.load(args.checkpoint, **options)
        own = args.demo and open_folder(args.demo, options["demo_labels"])
        try:
            page.build(predictor, request.choices(predictor, own)).launch(
                server_name="127.0.0.1",
                server_port=args.port,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                enable_monitoring=False,
                max_file_size=_MOST_UPLOAD,
                footer_links=[],
                # The default theme fetches its fonts from Google.
                theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            )
        except OSError as error:
            raise InputError(f"The page cannot be served. Try another --port. {error}") from error


if __name__ == "__main__":
    run_command(main)
