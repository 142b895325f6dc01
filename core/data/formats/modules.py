"""Run the generator that `module.py:function` names."""

from collections.abc import Generator, Iterator, Sequence

from fqtool.core.base.errors import InputError
from fqtool.core.base.user_code import load_attribute, running
from fqtool.core.data.formats.objects import read_objects
from fqtool.core.data.stacks import Bundle
from fqtool.core.graph.signatures import EntryPoint


def read_module(reference: str, entries: Sequence[EntryPoint]) -> Iterator[Bundle]:
    data = load_attribute(reference, "representative_dataset")
    with running(reference, "The function must run with no arguments."):
        data = data() if callable(data) else data
    if data is None:
        raise InputError(f"{reference} returned nothing. It must yield the samples, or return them.")
    bundles = read_objects(data, reference, entries)
    try:
        while True:
            with running(reference):  # Not around the yield, where fqtool's own code runs.
                bundle = next(bundles, None)
            if bundle is None:
                return
            yield bundle
    finally:
        if isinstance(data, Generator):
            with running(reference):  # One that is stopped early may print as it cleans up.
                data.close()
