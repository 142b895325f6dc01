"""The terminal: results on standard output; notes, errors and progress on standard error."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text

from fqtool.cli.render.progress_log import ProgressLog
from fqtool.core.base.notes import Note, Progress, folded, no_progress

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPED_WIDTH = 160


def _console(*, stderr: bool) -> Console:
    # Without markup, a tensor named "[bold]" stays text.
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


stdout = _console(stderr=False)
stderr = _console(stderr=True)
_bars: list[Any] = []  # The one that is shown, if any is.


def plain(text: str) -> str:
    """Users' text with control characters spelled out, so that a name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def set_quiet(quiet: bool) -> None:
    """Silence results, notes and progress. Warnings and errors are still shown."""
    stdout.quiet = quiet


def say(text: str, style: str = "") -> None:
    """Print a line of the result, unwrapped so that paths and flags can be pasted."""
    stdout.print(Text(plain(text), style), soft_wrap=True)


def show_error(message: str) -> None:
    stderr.print(Text.assemble(("error: ", "bold red"), plain(message)), soft_wrap=True)


def show_notes(notes: Iterable[Note]) -> None:
    for note in folded(notes):
        if note.warning or not stdout.quiet:
            label = ("warning: ", "bold yellow") if note.warning else ("note: ", "dim")
            stderr.print(Text.assemble(label, plain(note.text)), soft_wrap=True)


@contextmanager
def progress() -> Iterator[Progress]:
    """A progress bar that vanishes when the work is done; lines when piped; nothing when quiet."""
    if stdout.quiet or not stderr.is_terminal:
        yield no_progress if stdout.quiet else ProgressLog(lambda text: stderr.out(f"progress: {plain(text)}"))
        return
    import rich.progress

    with rich.progress.Progress(console=stderr, transient=True) as bar:
        tasks: dict[str, rich.progress.TaskID] = {}

        def advance(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                while tasks:
                    bar.remove_task(tasks.popitem()[1])
                tasks[stage] = bar.add_task(stage, total=total)
            bar.update(tasks[stage], completed=done, total=total)

        _bars.append(bar)
        try:
            yield advance
        finally:
            _bars.pop()


@contextmanager
def progress_paused() -> Iterator[None]:
    """Take the bar off the screen, so that results can be printed before the work is done."""
    for bar in _bars:
        bar.stop()
    yield
    for bar in _bars:
        bar.start()
