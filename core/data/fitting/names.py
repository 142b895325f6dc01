"""Decide which array feeds which input of which entry."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from fqtool.core.base.errors import InputError, listing, suggestion
from fqtool.core.data.fitting.shapes import cuts
from fqtool.core.data.stacks import Bundle, Request, Stack
from fqtool.core.graph.signatures import EntryPoint, InputSpec


def assign(bundle: Bundle, request: Request) -> dict[int, list[Stack]]:
    """For each entry that the bundle feeds, its stacks in the order of its inputs."""
    entries = request.entries
    candidates = {index: entry for index, entry in enumerate(entries) if entry.inputs}
    if bundle.signature is not None and (keys := [entry.key for entry in entries if entry.key]):
        if bundle.signature not in keys:
            raise InputError(
                f'{bundle.origin} is for signature "{bundle.signature}", which the model lacks. '
                f"{suggestion(bundle.signature, keys)}"
            )
        candidates = {index: entry for index, entry in candidates.items() if entry.key == bundle.signature}
    if not candidates:
        raise InputError(f"the model has no inputs that {bundle.origin} could feed. Check that it is the right model.")
    if isinstance(bundle.stacks, Mapping):
        return _by_name(bundle.origin, bundle.stacks, candidates, request)
    return _by_position(bundle.origin, list(bundle.stacks), candidates, request)


def spellings(entry: EntryPoint, spec: InputSpec) -> list[str]:
    """The accepted names of an input, the most specific first."""
    names = [spec.name, spec.tensor_name, spec.tensor_name.removesuffix(":0")]
    return [f"{entry.key}/{name}" for name in names if entry.key] + names


def input_names(entries: Sequence[EntryPoint]) -> list[str]:
    """The names to recommend."""
    return [f"{entry.key}/{spec.name}" if len(entries) > 1 else spec.name for entry in entries for spec in entry.inputs]


def find_names(entry: EntryPoint, given: Mapping[str, object] | set[str]) -> list[str | None]:
    """The given name for each input. A tensor's name does not count where it is another input's signature name."""
    taken = {spec.name for spec in entry.inputs}
    found = []
    for spec in entry.inputs:
        usable = (name for name in spellings(entry, spec) if name == spec.name or name not in taken)
        found.append(next((name for name in usable if name in given), None))
    return found


def _by_name(
    origin: str, stacks: Mapping[str, Stack], entries: Mapping[int, EntryPoint], request: Request
) -> dict[int, list[Stack]]:
    found = {index: find_names(entry, stacks) for index, entry in entries.items()}
    fed = {index: [name for name in names if name is not None] for index, names in found.items() if None not in names}
    unused = [name for name in stacks if not any(name in names for names in fed.values())]
    for index in sorted(entries.keys() - fed.keys()):
        entry = entries[index]
        missing = [spec.name for spec, name in zip(entry.inputs, found[index], strict=True) if name is None]
        if set(unused) & set(found[index]):
            raise _wrong_names(origin, list(stacks), missing, list(entries.values()))
        meant = [*missing, *(f"{entry.key}/{name}" for name in missing)]
        if fed and any(get_close_matches(name, unused, cutoff=0.75) for name in meant):
            raise _wrong_names(origin, list(stacks), missing, list(entries.values()))
    if not fed:
        raise _wrong_names(origin, list(stacks), [], list(entries.values()))
    if unused:
        some_unfed = len(fed) < len(entries)
        request.note(f"Ignored {listing(unused)} in the data: the model has no such input.", warning=some_unfed)
    return {index: [stacks[name] for name in names] for index, names in fed.items()}


def _wrong_names(origin: str, given: list[str], missing: list[str], entries: Sequence[EntryPoint]) -> InputError:
    names = input_names(entries)
    return InputError(
        f"{origin} holds {listing(given) or 'no arrays'}{f' and lacks {listing(missing)}' if missing else ''}, "
        f"but the model takes {listing(names, 32)}. Name each array after its input, "
        f"as in np.savez(file, **{{{names[0]!r}: samples}})."
    )


def _by_position(
    origin: str, stacks: list[Stack], entries: Mapping[int, EntryPoint], request: Request
) -> dict[int, list[Stack]]:
    fitting = [index for index, entry in entries.items() if len(entry.inputs) == len(stacks)]
    if len(fitting) > 1:
        fitting = [
            index
            for index in fitting
            if all(any(cuts(stack.shape, spec)) for stack, spec in zip(stacks, entries[index].inputs, strict=True))
        ]
    if len(fitting) != 1:
        names = input_names(list(entries.values()))
        advice = "Leave out any labels." if len(names) == 1 else "Give a dict or an .npz with those names."
        arrays = "one array" if len(stacks) == 1 else f"{len(stacks)} arrays"
        raise InputError(f"{origin} holds {arrays} with no name, but the model takes {listing(names, 32)}. {advice}")
    if len(stacks) > 1:
        order = listing((spec.name for spec in entries[fitting[0]].inputs), 32)
        request.note(f"The arrays have no names, so they feed {order} in that order.")
    return {fitting[0]: stacks}


def only_input(origin: str, entries: Sequence[EntryPoint], what: str) -> InputSpec:
    """The model's only input, for a file that carries no input name or shape. Fails if there are several."""
    inputs = [spec for entry in entries for spec in entry.inputs]
    if len(inputs) != 1:
        raise InputError(
            f"{origin} is {what}, which feeds one input, but the model takes {listing(input_names(entries), 32)}. "
            "Give a folder with a subfolder named after each input, or an .npz."
        )
    return inputs[0]
