"""Tests the streaming Parquet writer."""

import io
from datetime import UTC, datetime

import pyarrow
import pyarrow.parquet
import pytest
from msgspec import Struct

from webatlas.core.errors import UsageError
from webatlas.core.models.outcomes import Outcome
from webatlas.reports.exports.parquet import write_parquet


class Row(Struct):
    text: str | None = None
    outcome: Outcome | None = None
    rank: float | None = None
    flag: bool | None = None
    time: datetime | None = None
    statuses: list[int | None] | None = None
    counts: dict[str, int] | None = None


def write_and_open_parquet(rows):
    write_parquet(rows, Row, file := io.BytesIO())
    return pyarrow.parquet.ParquetFile(file)


def test_values_and_types_round_trip_with_zstd():
    time = datetime(2026, 1, 2, 3, 4, 5, 678_999, UTC)
    result = write_and_open_parquet(
        [Row("é", Outcome.ERROR, 1, True, time, [301, None], {"a": 1}), Row()]
    )
    assert [list(row.values()) for row in result.read().to_pylist()] == [
        ["é", "error", 1.0, True, time.replace(microsecond=678_000), [301, None], '{"a":1}'],
        [None] * 7,
    ]
    assert result.schema_arrow.field("time").type == pyarrow.timestamp("ms", "UTC")
    assert result.metadata.row_group(0).column(0).compression == "ZSTD"


def test_empty_table_has_a_schema():
    result = write_and_open_parquet([])
    assert (result.metadata.num_rows, result.schema_arrow) == (
        0,
        write_and_open_parquet([Row()]).schema_arrow,
    )


@pytest.mark.slow
def test_row_groups_are_written_before_the_input_ends():
    file = io.BytesIO()

    def generate_rows():
        for index in range(40):
            yield Row("".join(map(str, range(index, index + 200_000))))
        assert file.tell() > 100_000

    write_parquet(generate_rows(), Row, file)
    assert pyarrow.parquet.ParquetFile(file).num_row_groups == 5


@pytest.mark.parametrize("error_type", [UsageError, KeyboardInterrupt])
def test_input_exception_keeps_its_type(error_type):
    def generate_rows():
        yield from [Row()] * 30_000
        raise error_type("input failed")

    with pytest.raises(error_type, match="input failed"):
        write_and_open_parquet(generate_rows())


def test_output_exception_keeps_its_type():
    class ClosedPipe(io.RawIOBase):
        def write(self, data):
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        write_parquet([Row()], Row, ClosedPipe())
