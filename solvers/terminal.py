"""What all commands share: options, progress bars, and errors of one line."""

import atexit
import gc
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Literal, NoReturn

import typer

from solvers.errors import InputError

Device = Annotated[
    Literal["auto", "cpu", "cuda"], typer.Option(help="auto takes a GPU where there is one.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the file. Repeatable."),
]
Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Start N Dask workers, a GPU for each.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Join a Dask cluster.")]


def run(app: typer.Typer) -> NoReturn:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(200_000)  # imports make objects by the million, and no garbage
    atexit.register(gc.freeze)
    # Unwind as on Ctrl-C, so that a job that is cancelled leaves no draft behind.
    for each in signal.Signals:
        if each.name in ("SIGTERM", "SIGHUP") and signal.getsignal(each) == signal.SIG_DFL:
            signal.signal(each, lambda number, frame: sys.exit(128 + number))
    try:
        sys.exit(app(args=sys.argv[1:] or ["--help"], prog_name="selfsim", standalone_mode=False))
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except (InputError, OSError) as error:
        message, status = str(error), 1
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(status)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """A bar on standard output, and a call that sets the share that is done."""
    from rich import progress

    columns = (
        progress.TextColumn("{task.description:<34}", markup=False),
        progress.BarColumn(bar_width=28),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, refresh_per_second=4) as bars:
        task = bars.add_task(label, total=1)
        try:
            # Rich stops the clock at 100%, and a solve may still have to refine or store.
            yield lambda share: bars.update(task, completed=min(share, 0.99))
        except BaseException:
            bars.remove_task(task)
            raise
        bars.update(task, completed=1)
