"""How large a model may be, and the ways in which a file can be refused. docs/limits.md lists these for users."""

from collections import Counter
from dataclasses import dataclass

_GIB = 1 << 30


class DamageError(Exception):
    """The file breaks a rule of the format."""


class UnsupportedError(Exception):
    """The file may be whole, but fqtool cannot use it. The message follows the file's name, and gives advice."""


@dataclass(frozen=True)
class Limit:
    most: int
    what: str

    def check(self, count: int) -> None:
        if count > self.most:
            raise UnsupportedError(
                f"has {count:,} {self.what}, and the limit is {self.most:,}. "
                "If it is damaged, copy or export it again; if not, split it into smaller models."
            )


SUBGRAPHS = Limit(50_000, "subgraphs")
OPERATORS = Limit(250_000, "operators")
TENSORS = Limit(500_000, "tensors")
BUFFERS = Limit(1_000_000, "buffers")
CONNECTIONS = Limit(4_000_000, "inputs and outputs of operators")
ENTRIES = Limit(250_000, "other entries (signatures, metadata, operator codes and sparse axes)")
COPIED_BYTES = Limit(_GIB, "bytes of names, scales, options, metadata and appended files")
FILES = Limit(10_000, "appended files")
RANK = Limit(16, "axes in one tensor")
TENSOR_BYTES = Limit(8 * _GIB, "bytes in one tensor that is computed or expanded")
NESTING = Limit(32, "levels of subgraphs inside each other")
CALLED_OPERATORS = Limit(10 * OPERATORS.most, "operators, counting a subgraph's for each call of it")


class ReadLimit:
    """Totals for a whole file. Tables may share a vector, so its length alone says little about the work."""

    def __init__(self) -> None:
        self._spent: Counter[str] = Counter()

    def spend(self, limit: Limit, count: int) -> None:
        self._spent[limit.what] += count
        limit.check(self._spent[limit.what])
