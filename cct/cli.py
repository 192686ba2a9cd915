"""The command line. Commands import lazily, so that usage errors are reported quickly."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

import cct
from cct.core import memory
from cct.core.console import TextConsole, console
from cct.core.errors import InputError, SweepError
from cct.spec.loader import fixed_budget, load_matrix, parse_overrides

OTHER_FAILURE, BAD_INPUT, INFEASIBLE, TOO_MANY_FLIPS, INTERRUPTED = 1, 2, 3, 4, 130
WIDTH_WITHOUT_A_TERMINAL = 160
"""Redirected output gets this width, because rich's default of 80 would wrap the tables."""

app = typer.Typer(
    help="Search which concepts to suppress in a pretrained model, where and how.",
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
NoCode = Annotated[
    bool, typer.Option("--no-code", help="Refuse a model that holds Python code, and run none.")
]
Address = Annotated[
    str | None, typer.Option(metavar="ADDR", help="A Ray cluster: HOST:PORT or auto.")
]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
SweepFolder = Annotated[str, typer.Argument(metavar="DIR", help="A sweep's folder or URI.")]


@contextmanager
def _command(when_interrupted: str = "Interrupted.") -> Iterator[TextConsole]:
    """Yield the console for results, and turn expected errors into a message and an exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    width = None if sys.stdout.isatty() else WIDTH_WITHOUT_A_TERMINAL
    memory.collect_rarely()
    memory.use_huge_pages()
    try:
        yield TextConsole(width=width)
    except (InputError, SweepError, OSError) as error:
        console.print(f"Error: {error}")
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else OTHER_FAILURE) from None
    except KeyboardInterrupt:
        console.print(when_interrupted)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        memory.freeze_objects()


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"cct {cct.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _word_files(assignments: list[str]) -> dict[str, str]:
    files = {}
    for assignment in assignments:
        name, _, file = assignment.partition("=")
        if not (name and file) or name in files:
            raise InputError(
                f"--words {assignment}: write it as NAME=FILE, like brands=brands.txt, with "
                "another name for each file."
            )
        files[name] = file
    return files


@app.command()
def scan(
    model: Annotated[str, typer.Argument(help="A source such as hf:NAME, or an exported folder.")],
    data: Annotated[str, typer.Argument(help="Ordinary inputs: texts, or a folder of images.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")] = "runs/scan",
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Scan this concept. Repeatable.")
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Leave this concept out. Repeatable.")
    ] = None,
    words: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="Also scan a list of your own. Repeatable."),
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The earlier model, to compare with.")
    ] = None,
    max_flip_rate: Annotated[
        float | None, typer.Option(metavar="X", help="Exit with status 4 above this flip rate.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Find what a model reacts to, and draft the sweep that mends it."""
    with _command() as results:
        from cct.workflows.scan.concepts import Asked
        from cct.workflows.scan.report import show_scan
        from cct.workflows.scan.run import run_scan

        found = run_scan(
            model,
            data,
            out,
            asked=Asked(only or (), skip or (), _word_files(words or [])),
            against=against,
            max_flip_rate=max_flip_rate,
            overrides=parse_overrides(assignments or []),
        )
        show_scan(found, results)
    if not found.passed:
        raise typer.Exit(TOO_MANY_FLIPS)


@app.command()
def sweep(
    spec: Annotated[
        str | None, typer.Argument(help="A YAML file or a built-in spec. [default: digits]")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A folder or URI. [default: runs/<spec name>]")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Run this many search trials, and no race.")
    ] = None,
    address: Address = None,
    assignments: Assignments = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Show splits, groups, warnings and fits; train nothing."),
    ] = False,
) -> None:
    """Run a sweep, or go on with the one in DIR."""
    with _command(
        "Interrupted. Finished trials are kept: run the same command to go on, or take one of them "
        "with `cct export`."
    ) as results:
        loaded = load_matrix(spec, parse_overrides(assignments or []) | fixed_budget(trials))
        from cct.workflows import workflow_for

        workflow = workflow_for(loaded.shared.space)()
        if dry_run:
            from cct.run.planned import show_preview

            show_preview(loaded, workflow, results)
            return
        from cct.executors.ray.ray_executor import RayExecutor
        from cct.report.terminal import show_answer
        from cct.run.sweep import default_folder, run_sweep
        from cct.storage.remote import shown

        memory.freeze_objects()
        folder = out or default_folder(loaded)
        answer = run_sweep(loaded, workflow, folder, RayExecutor(address))
        show_answer(answer, workflow.report, shown(folder), results)
    if not (answer.summary and answer.summary["feasible"]):
        raise typer.Exit(INFEASIBLE)


@app.command()
def init(
    data: Annotated[Path, typer.Argument(help="A file, a folder, a glob, or hf:NAME.")],
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The column to predict.")
    ] = None,
    concept: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A concept's column. Repeatable.")
    ] = None,
    goal: Annotated[
        str, typer.Option(help="robustness, parity, equal_odds or erasure.")
    ] = "robustness",
    source: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A model to edit in place, such as hf:NAME.")
    ] = None,
    words: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --source: words that should not matter."),
    ] = None,
    template: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="A sentence with {} for a word, or a file. Repeatable."),
    ] = None,
    transform: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --source: a change to images.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Look at a file, and print a commented spec that runs."""
    with _command():
        from cct.workflows.in_place.planning.draft import draft_in_place
        from cct.workflows.new_head.planning.draft import draft_spec

        overrides = parse_overrides(assignments or [])
        if source is None and (words or template or transform):
            raise InputError("--words and --transform edit a model in place. Name it in --source.")
        if source is None:
            drafted = draft_spec(data, target, concept or [], overrides, goal)
        elif goal != "robustness":
            raise InputError(
                "--goal is for a new head, and --source keeps the model's. Remove one."
            )
        else:
            drafted = draft_in_place(
                data,
                source,
                target=target,
                columns=concept or [],
                words=words,
                templates=template or [],
                transform=transform,
                overrides=overrides,
            )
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
    no_code: NoCode = False,
    device: Device = "auto",
) -> None:
    """Predict each row of INPUT."""
    with _command() as results:
        from cct.model.apply import apply_model
        from cct.model.load import load_model

        rows = apply_model(
            load_model(model, allow_code=not no_code),
            data,
            to,
            root,
            with_features=features,
            device=device,
        )
        results.print(f"Wrote {rows:,} rows to {to}")


@app.command()
def evaluate(
    model: ModelFolder,
    data: Annotated[Path, typer.Argument(help="Rows laid out like the training data.")],
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Labels for a folder of images, or an array."),
    ] = None,
    root: ImageRoot = None,
    sweep: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="An edited model's sweep, to compare it with its original."
        ),
    ] = None,
    no_code: NoCode = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    device: Device = "auto",
) -> None:
    """Score a model on new rows, with 95% intervals."""
    with _command() as results:
        from cct.model.evaluate import evaluate_model
        from cct.model.exported import Model
        from cct.model.load import load_model
        from cct.report.terminal import with_interval

        loaded = load_model(model, allow_code=not no_code)
        if not isinstance(loaded, Model):
            from cct.workflows.in_place.new_rows import evaluate_edited

            rows, metrics = evaluate_edited(
                loaded,
                data,
                root=root,
                labels=labels,
                sweep=sweep,
                allow_code=not no_code,
                device=device,
            )
        elif sweep is None:
            rows, metrics = evaluate_model(loaded, data, root, labels, device)
        else:
            raise InputError("--sweep is for a model that was edited in place. Remove it.")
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
        from cct.records.results import load_results
        from cct.report.write import write_report
        from cct.storage.remote import inside, shown
        from cct.workflows import workflow_of

        try:
            write_report(folder, workflow_of(load_results(folder)).report)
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
    format: Annotated[str, typer.Option(help="cct, hf, timm or onnx.")] = "cct",
) -> None:
    """Export any trial as a model."""
    with _command() as results:
        from cct.run.export import export_trial
        from cct.workflows import workflow_at

        run = export_trial(folder, trial, to, format, workflow_at(folder)())
        results.print(f"Exported {run.job.trial_id} to {to}")


@app.command()
def doctor(
    address: Address = None,
    folder: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to try the stage store.")
    ] = Path(),
) -> None:
    """Check this machine or a cluster: versions, devices, small fits and the store."""
    with _command() as results:
        from cct.run.doctor import findings

        faults = 0
        for each in findings(address, folder):
            results.print(f"{'ok  ' if each.is_ok else 'FAIL'}  {each.subject}: {each.text}")
            faults += not each.is_ok
        if faults:
            raise SweepError(f"{faults} of the checks failed.")


@app.command()
def schema() -> None:
    """Print the spec's JSON Schema, for an editor."""
    from cct.spec.json_schema import json_schema

    typer.echo(json.dumps(json_schema(), indent=2))


def _kept_store(folder: str) -> Path:
    from cct.records.journal import store_of

    if (store := store_of(folder)) is None:
        raise InputError("A remote sweep keeps no store, unless `store.path` or CCT_CACHE is set.")
    return store


@store_app.command("list")
def list_store(folder: SweepFolder) -> None:
    """Show each stage's entries and size."""
    with _command() as results:
        from cct.storage.upkeep import STAGES, list_entries

        store = _kept_store(folder)
        entries = list_entries(store)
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
        from cct.storage.upkeep import trim

        store = _kept_store(folder)
        with hold_folder(folder):
            results.print(f"Freed {trim(store, max_gb) / 1e6:,.1f} MB in {store}")
