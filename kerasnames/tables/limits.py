"""Size limits for input and output tables. docs/reference/files.md lists the same values."""

from kerasnames.errors import InputError

MAX_ROW_LENGTH = 1_000_000  # characters in one row of a text file
MAX_COLUMNS, MAX_SHEET_ROWS, MAX_SHEET_CELL_LENGTH = 16_384, 1_048_576, 32_767  # as in xlsx
MAX_WEIGHT = 1e18  # keeps sums and squares of sample weights finite
MAX_LABELS = 2_000
MAX_LABEL_LENGTH = 200
MAX_LABELLED_ROWS = 20_000_000  # labelled names are held in memory; other tables are streamed

# A gzip, xlsx or Parquet file may decompress to the larger of these limits. Names compress 3:1.
MAX_DECOMPRESSED_BYTES = 256 * 2**20
MAX_COMPRESSION_RATIO = 50


def check_column_count(column_count: int, source_name: str) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{source_name} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Put each name in a separate row."
        )
