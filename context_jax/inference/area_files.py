"""Finds each image's own file for --mask, --keep or --region."""

import collections
from pathlib import Path

from context_jax.inference.naming import Job, page_name
from context_jax.utils.errors import InputError
from context_jax.utils.files import list_files


class AreaFiles:
    """One file for all images, or a folder whose files are named as the output masks are."""

    def __init__(self, role: str, path: Path) -> None:
        if not path.exists():
            raise InputError(f"--{role}={path} does not exist.")
        self.role, self._path = role, path
        self.files = [path]
        self._by_stem: dict[Path, list[Path]] = collections.defaultdict(list)
        if path.is_dir():
            boxes = [x for x in list_files(path, with_sidecars=True) if x.suffix.lower() == ".json"]
            self.files = list_files(path) + boxes
            for file in self.files:
                self._by_stem[file.relative_to(path).with_suffix("")].append(file)

    def of(self, job: Job, page: int | None) -> Path:
        """A page's own file, or else that of its whole image. The suffix may be any."""
        if not self._path.is_dir():
            return self._path
        names = [job.png] if page is None else [page_name(job, page), job.png]
        for name in names:
            for exact in (name, job.name):
                if (self._path / exact).is_file():
                    return self._path / exact
            if len(found := self._by_stem.get(Path(name).with_suffix(""), [])) > 1:
                raise InputError(
                    f"{found[0]} and {found[1]} are both for {job.source}. Remove one."
                )
            if found:
                return found[0]
        raise InputError(
            f"{job.source} has no {self.role} file: {self._path / names[0]} does not exist."
        )
