"""A table of text that several formats show."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class TextTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # The columns after these hold numbers.
    is_matrix: bool = False  # Whether its rows and columns are the same classes.
