"""Files on the Hugging Face hub."""

from pathlib import Path

from context_jax.utils.errors import InputError


def download(repository: str, file: str, folder: Path | None = None) -> Path:
    """Into `folder` or the hub's own cache, with a progress bar. The file appears once whole."""
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, file, local_dir=folder))
    except Exception as error:  # The hub's own errors, and those of the HTTP client beneath it.
        reason = " ".join(str(error).split())
        raise InputError(f"hf://{repository}/{file} cannot be fetched: {reason}") from error
