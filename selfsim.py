"""The `selfsim` command. It mounts each package's subcommands and does nothing else."""

import typer

import learn.cli
import solvers.cli
from solvers.terminal import run

app = typer.Typer(
    help="Verified PDE reference data, and learning in self-similar variables.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(learn.cli.app)
app.add_typer(solvers.cli.app)


def main() -> None:
    run(app)


if __name__ == "__main__":
    main()
