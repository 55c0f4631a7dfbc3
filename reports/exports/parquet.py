"""Streams rows to a Parquet file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import accumulate, chain
from typing import Any, BinaryIO, cast

import arro3.io
import msgspec
from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader, Schema, list_array
from msgspec import Struct, inspect

from webatlas.core.utils.batching import batch_by_size

_ROW_GROUP_BYTES = 8 << 20
_MAX_ROW_GROUP_ROWS = 20_000
_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)
_SCALAR_TYPES = {
    inspect.StrType: DataType.string(),
    inspect.EnumType: DataType.string(),
    inspect.IntType: DataType.int64(),
    inspect.FloatType: DataType.float64(),
    inspect.BoolType: DataType.bool(),
}


def write_parquet(rows: Iterable[Struct], row_type: type[Struct], file: BinaryIO) -> None:
    fields = msgspec.structs.fields(row_type)
    types = {field.name: inspect.type_info(field.type) for field in fields}
    schema = Schema([Field(name, _build_array([], info).type) for name, info in types.items()])
    encode = msgspec.msgpack.Encoder().encode
    batches = batch_by_size(
        rows, lambda row: len(encode(row)), _ROW_GROUP_BYTES, _MAX_ROW_GROUP_ROWS
    )

    def build_record_batch(batch: list[Struct]) -> RecordBatch:
        columns = zip(*map(msgspec.structs.astuple, batch), strict=True)
        arrays = map(_build_array, columns, types.values(), strict=True)
        return RecordBatch(list(arrays), schema=schema)

    record_batches = map(build_record_batch, batches)
    if (first := next(record_batches, None)) is None:
        first = RecordBatch([_build_array([], info) for info in types.values()], schema=schema)
    callbacks = _WriterCallbacks(chain([first], record_batches), file)
    try:
        # The writer buffers one compressed row group, which it can limit only by row count.
        arro3.io.write_parquet(
            RecordBatchReader.from_batches(schema, callbacks),
            cast(BinaryIO, callbacks),
            compression="zstd(1)",
            max_row_group_size=max(first.num_rows, 1),
        )
    finally:
        if callbacks.error:
            raise callbacks.error from None


class _WriterCallbacks:
    """The writer's input and output. Records the first exception that either raises.

    arro3 replaces it with a plain `Exception`, but callers handle `KeyboardInterrupt`,
    `BrokenPipeError` and `WebatlasError` by type.
    """

    def __init__(self, batches: Iterable[RecordBatch], file: BinaryIO) -> None:
        self._batches = batches
        self._file = file
        self.error: BaseException | None = None

    def __iter__(self) -> Iterator[RecordBatch]:
        with self._record_error():
            yield from self._batches

    def write(self, data: bytes) -> int:
        with self._record_error():
            return self._file.write(data)

    def flush(self) -> None:
        with self._record_error():
            self._file.flush()

    def seek(self, offset: int, whence: int = 0) -> int:
        """arro3 requires this method but never calls it, so `file` may be a pipe."""
        return self._file.seek(offset, whence)

    @contextmanager
    def _record_error(self) -> Iterator[None]:
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = self.error or error
            raise


def _build_array(values: Sequence[Any], info: inspect.Type) -> Array:
    match info:
        case inspect.UnionType(types=[present, _]):
            return _build_array(values, present)
        case inspect.ListType(item_type=item_type):
            items = _build_array([item for value in values for item in value or ()], item_type)
            offsets = list(accumulate((len(value or ()) for value in values), initial=0))
            return list_array(
                Array(offsets, DataType.int32()),
                items,
                type=DataType.list(Field("element", items.type)),
                mask=Array([value is None for value in values], DataType.bool()),
            )
        case inspect.DictType():  # Written as JSON, because Hugging Face cannot load a map type.
            texts = [None if v is None else msgspec.json.encode(v).decode() for v in values]
            return Array(texts, DataType.string())
        case inspect.DateTimeType():
            times = [None if v is None else (v - _EPOCH) // _MILLISECOND for v in values]
            return Array(times, DataType.int64()).cast(DataType.timestamp("ms", tz="UTC"))
    return Array(values, _SCALAR_TYPES[type(info)])
