"""The command line. Commands import what they need late, so that mistakes are answered quickly."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from cct import collector
from cct.errors import InputError, SweepError
from cct.progress import console
from cct.spec.loading import load_matrix, parse_overrides

OTHER_FAILURE, BAD_INPUT, INFEASIBLE, INTERRUPTED = 1, 2, 3, 130
WIDTH_WITHOUT_A_TERMINAL = 160

app = typer.Typer(
    help="Search which concepts to suppress in a pretrained model, where and how.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
store_app = typer.Typer(help="List or clean a sweep's stage store.", no_args_is_help=True)
app.add_typer(store_app, name="store")

Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Replace a dotted key's value. Repeatable."),
]
ModelFolder = Annotated[
    str, typer.Argument(metavar="MODEL", help="An exported model, such as runs/digits/model.")
]
ImageRoot = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The folder that image paths start at.")
]
SweepFolder = Annotated[str, typer.Argument(metavar="DIR", help="A sweep's folder or URI.")]


@contextmanager
def _command(when_interrupted: str = "Interrupted.") -> Iterator[Console]:
    """Yields the console for results, and turns expected errors into one message and a status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    width = None if sys.stdout.isatty() else WIDTH_WITHOUT_A_TERMINAL
    collector.expect_imports()
    try:
        yield Console(markup=False, highlight=False, emoji=False, soft_wrap=True, width=width)
    except (InputError, SweepError, OSError) as error:
        console.print(f"Error: {error}")
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else OTHER_FAILURE) from None
    except KeyboardInterrupt:
        console.print(when_interrupted)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        collector.settle()


@app.command()
def sweep(
    spec: Annotated[
        str | None, typer.Argument(help="A YAML file or a built-in spec. [default: digits]")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A folder or URI. [default: runs/<spec name>]")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="The total of search trials.")
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="ADDR", help="A Ray cluster: HOST:PORT or auto.")
    ] = None,
    assignments: Assignments = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Show splits, groups, warnings and fits; train nothing."),
    ] = False,
) -> None:
    """Run a sweep, or go on with the one in DIR."""
    with _command(
        "Interrupted. Finished trials are kept: run the same command to go on."
    ) as results:
        overrides = parse_overrides(assignments or []) | (
            {} if trials is None else {"search.trials": trials}
        )
        loaded = load_matrix(spec, overrides)
        if dry_run:
            from cct.planning.preview import show_previews

            show_previews(loaded, results)
            return
        from cct.analysis.wording import show_answer, show_answers
        from cct.remote import shown
        from cct.search.sweep import default_folder, run_sweep

        collector.settle()
        folder = out or default_folder(loaded)
        summary = run_sweep(loaded, folder, address).summary
        assert summary is not None
        (show_answer if loaded.is_single else show_answers)(summary, shown(folder), results)
    if not summary["feasible"]:
        raise typer.Exit(INFEASIBLE)


@app.command()
def init(
    data: Annotated[Path, typer.Argument(help="A table, or a folder of images.")],
    target: Annotated[str, typer.Option(metavar="COL", help="The column to predict.")],
    concept: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A concept's column. Repeatable.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Look at a file, and print a commented spec that runs."""
    with _command():
        from cct.planning.drafting import draft_spec

        drafted = draft_spec(data, target, concept or [], parse_overrides(assignments or []))
        # Specs are read as UTF-8, whatever the terminal's encoding.
        typer.echo(drafted.encode(), nl=False)


@app.command()
def apply(
    model: ModelFolder,
    data: Annotated[
        Path, typer.Argument(metavar="INPUT", help="Rows laid out like the training data.")
    ],
    to: Annotated[Path, typer.Option(metavar="OUT", help="The .parquet or .csv file to write.")],
    features: Annotated[
        bool, typer.Option("--features", help="Add the edited representation.")
    ] = False,
    root: ImageRoot = None,
) -> None:
    """Predict each row of INPUT."""
    with _command() as results:
        from cct.applying import apply_model
        from cct.model import load_model

        rows = apply_model(load_model(model), data, to, root, with_features=features)
        results.print(f"Wrote {rows:,} rows to {to}")


@app.command()
def evaluate(
    model: ModelFolder,
    data: Annotated[Path, typer.Argument(help="Labelled rows laid out like the training data.")],
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Concept labels for a folder of images.")
    ] = None,
    root: ImageRoot = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score a model on new labelled rows, with 95% intervals."""
    with _command() as results:
        from cct.analysis.wording import with_interval
        from cct.applying import evaluate_model
        from cct.model import load_model

        rows, metrics = evaluate_model(load_model(model), data, root, labels)
        table = Table(f"On {rows:,} rows", "95% interval", box=None, pad_edge=False)
        for name, figure in metrics.items():
            table.add_row(name, with_interval(figure))
        results.print(
            json.dumps({"rows": rows, "metrics": metrics}, indent=2) if as_json else table
        )


@app.command()
def report(folder: SweepFolder) -> None:
    """Write report.html again from the records, also while the sweep runs."""
    with _command() as results:
        from cct.records.folder import REPORT
        from cct.remote import inside, shown
        from cct.report.writing import write_report

        try:
            write_report(folder)
        except OSError as error:
            raise SweepError(
                f"The report cannot be written in {shown(folder)}: {error.strerror or error}. "
                "Mend that, or run this on a copy of the folder."
            ) from None
        results.print(f"Wrote {inside(shown(folder), REPORT)}")


@app.command()
def export(
    folder: SweepFolder,
    trial: Annotated[
        str, typer.Option(metavar="ID", help="A trial_id, winner, or a baseline's name.")
    ],
    to: Annotated[Path, typer.Option(metavar="PATH", help="A new folder for the model.")],
) -> None:
    """Export any trial as a model."""
    with _command() as results:
        from cct.exporting import export_trial

        results.print(f"Exported {export_trial(folder, trial, to).job.trial_id} to {to}")


@store_app.command("list")
def list_store(folder: SweepFolder) -> None:
    """Show each stage's entries and size."""
    with _command() as results:
        from cct.records.journal import store_of
        from cct.store_upkeep import STAGES, list_entries

        entries = list_entries(store := store_of(folder))
        table = Table("stage", "entries", "MB", box=None, pad_edge=False)
        for stage in (*STAGES, "total"):
            sizes = [entry.size for entry in entries if stage in (entry.stage, "total")]
            table.add_row(stage, f"{len(sizes):,}", f"{sum(sizes) / 1e6:,.1f}")
        results.print(str(store), table, sep="\n")


@store_app.command("clean")
def clean_store(
    folder: SweepFolder,
    max_gb: Annotated[float, typer.Option(min=0, help="Keep this much of what was used last.")] = 0,
) -> None:
    """Remove stored stages. Records and exported models stay."""
    with _command() as results:
        from cct.records.folder import hold_folder
        from cct.records.journal import store_of
        from cct.store_upkeep import trim

        store = store_of(folder)
        with hold_folder(folder):
            results.print(f"Freed {trim(store, max_gb) / 1e6:,.1f} MB in {store}")
