"""Typed records in Parquet. The schema follows from the type, so every file of a kind has it."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from vps.errors import InputError
from vps.storage import drafting, writing

Row = TypeVar("Row", bound=BaseModel)
BATCH = 1024
_PLAIN = {"string": "string", "integer": "int64", "number": "float64", "boolean": "bool"}


def write_table(path: Path, kind: type[Row], rows: Iterable[Row]) -> None:
    """Replaces `path` whole. Without rows it is removed, since `datasets` opens no empty file."""
    plain = _plain_columns(kind)
    schema = pa.schema([(name, plain.get(name, "string")) for name in kind.model_fields])

    def cells(row: Row) -> dict[str, Any]:
        values = row.model_dump(mode="json").items()
        return {k: v if k in plain else json.dumps(v, ensure_ascii=False) for k, v in values}

    stream = map(cells, rows)
    batches = iter(lambda: list(islice(stream, BATCH)), [])
    if first := next(batches, None):
        with drafting(path) as draft, pq.ParquetWriter(draft, schema, compression="zstd") as file:
            for batch in chain([first], batches):
                file.write_table(pa.Table.from_pylist(batch, schema))
    else:
        with writing(path):
            path.unlink(missing_ok=True)


def read_table(path: Path, kind: type[Row]) -> Iterator[Row]:
    plain = _plain_columns(kind)
    try:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(BATCH):
                for row in batch.to_pylist():
                    values = {k: v if k in plain else json.loads(v) for k, v in row.items()}
                    yield kind.model_validate(values)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, TypeError):
        raise InputError(
            f"{path} is damaged or is no table of this kind and version; make it again."
        ) from None


def _plain_columns(kind: type[BaseModel]) -> dict[str, str]:
    """The Arrow types of the fields that hold one value. The others are stored as JSON text."""
    columns = {}
    for name, field in kind.model_json_schema(mode="serialization")["properties"].items():
        types = {choice.get("type") for choice in field.get("anyOf", [field])} - {"null"}
        if len(types) == 1 and (only := types.pop()) in _PLAIN:
            columns[name] = _PLAIN[only]
    return columns
