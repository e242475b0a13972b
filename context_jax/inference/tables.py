"""Erases the text in a column of image files, as the work of each of Ray Data's actors."""

from typing import Any

import pyarrow as pa

from context_jax.inference import journal
from context_jax.inference.cleaning import clean_groups
from context_jax.inference.predictor import Predictor
from context_jax.utils.errors import InputError

# Stated, or a batch without failures would have other types than the rest.
_ADDED = pa.schema(
    {
        "text_status": pa.string(),
        "text_error": pa.string(),
        "text_share": pa.float64(),
        "text_boxes": pa.list_(pa.list_(pa.int32())),
        "text_mask": pa.binary(),
    }
)


class TableEraser:
    """Takes an Arrow table, and gives it back with erased files and with the report's fields."""

    def __init__(self, column: str = "bytes", keep_metadata: bool = False, **options: Any) -> None:
        """`column` holds the files' bytes. `options` are those of `Predictor.load`."""
        self._column, self._keep_metadata = column, keep_metadata
        self._predictor = Predictor.load(**options)
        if "erased" not in self._predictor.config.outputs:
            raise InputError("A table needs a model that erases, and this one gives only masks.")

    def __call__(self, table: pa.Table) -> pa.Table:
        if not isinstance(table, pa.Table):
            raise InputError('TableEraser takes Arrow tables. Pass batch_format="pyarrow".')
        if self._column not in table.column_names:
            raise InputError(f"There is no column {self._column!r}, only {table.column_names}.")
        cells, kinds = table[self._column], self._predictor.config.outputs
        erased, rows = [], []
        for cell, results in clean_groups(
            self._predictor, cells.to_pylist(), self._file_in, kinds, self._keep_metadata
        ):
            if isinstance(results, InputError):
                row, content, masks = journal.failed("", results), None, []
            else:
                ((pages, files),) = results
                row, masks = journal.done("", pages, is_written=True), files.get("mask", [])
                (content,) = files["erased"]
            erased.append(
                cell | {"bytes": content} if content and isinstance(cell, dict) else content
            )
            row["mask"] = masks[0] if len(masks) == 1 else None
            rows.append({f"text_{x.removeprefix('text_')}": value for x, value in row.items()})
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns[self._column] = pa.array(erased, cells.type)
        added = pa.Table.from_pylist(rows, _ADDED)
        return pa.table(columns | dict(zip(_ADDED.names, added.columns, strict=True)))

    def _file_in(self, cell: Any) -> list[tuple[str, bytes]]:
        content = cell.get("bytes") if isinstance(cell, dict) else cell  # As Hugging Face has it.
        if not isinstance(content, bytes):
            raise InputError(f"The column {self._column!r} holds no file's bytes in this row.")
        return [("The image", content)]
