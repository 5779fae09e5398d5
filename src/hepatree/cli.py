"""The command line: each command is a thin shell over the function of its name."""

import atexit
import ctypes
import gc
import json
import os
import platform
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import hepatree
from hepatree.errors import InputError, message_for
from hepatree.report.text import Outcome, batch_table, score_table, summary_lines
from hepatree.team import Team

_M_ARENA_MAX = -8

app = typer.Typer(
    help="Liver anatomy from CT: veins, segments, lesions and plans. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Out = Annotated[Path, Option("--out", "-o", metavar="DIR", help="The folder to write to.")]
Clean = Annotated[Path, Option(metavar="DIR", help="A data set whose labels you trust.")]
Noisy = Annotated[Path | None, Option(metavar="DIR", help="A data set whose labels have faults.")]
Unlabelled = Annotated[Path | None, Option(metavar="DIR", help="A data set of scans alone.")]
Steps = Annotated[int | None, Option(metavar="N", help="Train for N steps.  [default: the preset's]")]
Minutes = Annotated[float | None, Option(metavar="M", help="Train for M minutes instead.")]
Unchecked = Annotated[bool, Option("--unchecked", help="Go on where a check of plausibility refuses.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N.  [default: cuda if there is one]")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"hepatree {hepatree.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def segment(
    scans: Annotated[
        list[Path], Argument(metavar="CT...", help="DICOM folders or zips, NIfTI, NRRD or MHA files, or data sets.")
    ],
    out: Out,
    liver: Annotated[Path | None, Option(metavar="MASK", help="The CT's liver mask.  [default: find it]")] = None,
    vessels: Annotated[Path | None, Option(metavar="MASK", help="Its vessel labels.  [default: find them]")] = None,
    tumours: Annotated[Path | None, Option(metavar="MASK", help="Its lesions.  [default: find them]")] = None,
    segments: Annotated[
        Path | None, Option(metavar="MASK", help="Its Couinaud segments.  [default: find them]")
    ] = None,
    tumour_at: Annotated[
        list[str] | None, Option(metavar="R,A,S", help="Also outline the lesion around this point, in millimetres.")
    ] = None,
    from_: Annotated[
        Path | None,
        Option("--from", metavar="RESULT", help="Take all masks from a result's folder, a .seg.nrrd or a SEG."),
    ] = None,
    model: Annotated[
        list[Path] | None, Option(metavar="RUN", help="A run of train, in place of that bundled model.")
    ] = None,
    series: Annotated[
        list[str] | None, Option(metavar="[CASE=]N", help="The volume to take from a DICOM export, or from one case's.")
    ] = None,
    name: Annotated[
        str | None, Option(metavar="TEXT", help="Show this on the report and in the DICOM exports.")
    ] = None,
    also: Annotated[
        list[str] | None, Option(metavar="A,B,...", help="Write any of slicer, seg, rtstruct, mesh and centrelines.")
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Leave out report.html and preview.png.")] = False,
    force: Annotated[bool, Option("--force", help="Replace an earlier result.")] = False,
    unchecked: Unchecked = False,
    device: Device = None,
) -> None:
    """Find the liver, its veins, lesions and segments in CT scans, or measure corrected masks."""
    from hepatree.verbs.segment_many import is_data_set

    team, choices = Team.join(), _series_by_case(series or [])
    options: dict[str, Any] = {"from_": from_, "model": model, "name": name, "also": also or (), "device": device}
    options |= {"report": not no_report, "force": force, "unchecked": unchecked}
    masks = {"liver": liver, "vessels": vessels, "tumours": tumours, "segments": segments}
    if len(scans) == 1 and not is_data_set(scans[0]):
        if len(choices) > 1:
            raise InputError("one CT takes one --series")
        options |= {**masks, "tumour_at": tumour_at or (), "series": next(iter(choices.values()), None)}
        _show(summary_lines(str(out), team.on_leader(lambda: hepatree.segment(scans[0], out, **options).summary)))
        return
    if tumour_at:
        raise InputError("--tumour-at goes with one CT")
    if given := [option for option, mask in masks.items() if mask]:
        raise InputError(
            f"--{given[0]} goes with one CT. In a data set, put the masks beside each "
            "ct.nii.gz, and give the set as --from too"
        )
    rows: list[Outcome] = []
    for case, result in hepatree.segment_many(scans, out, series=choices, on_outcome=rows.append, **options):
        summary = rows[-1].summary
        print(summary_lines(str(out / case), summary) if summary else f"Error: {result}", file=sys.stderr)
    rows = sorted((row for share in team.gather(rows) for row in share), key=lambda row: row.case)
    _show(batch_table(rows))
    if failed := [row.case for row in rows if row.summary is None]:
        raise InputError(f"not segmented: {', '.join(failed)}")


def _series_by_case(choices: list[str]) -> dict[str | None, str]:
    """None stands for the cases that are not named."""
    by_case: dict[str | None, str] = {}
    for choice in choices:
        case, _, key = (part.strip() for part in choice.rpartition("="))
        if by_case.setdefault(case or None, key) != key:
            raise InputError(f"--series chooses both {by_case[case or None]} and {key} for {case or 'every case'}")
    return by_case


@app.command()
def plan(
    result: Annotated[Path, Argument(metavar="RESULT", help="The folder that segment wrote for one scan.")],
    remove: Annotated[
        list[str] | None,
        Option(
            metavar="WHAT",
            help="An operation such as right-hepatectomy, segments such as 4b,5, branch:N or tumour:N. Join several "
            "with +.  [default: list the operations that take every lesion]",
        ),
    ] = None,
    margin: Annotated[float, Option(metavar="MM", help="The margin around a lesion.")] = 10.0,
    height: Annotated[float | None, Option(metavar="CM", help="With --weight, to standardise the remnant.")] = None,
    weight: Annotated[float | None, Option(metavar="KG")] = None,
    as_json: AsJson = False,
    out: Annotated[Path | None, Option("--out", "-o", metavar="DIR", help="Write JSON, a mask and meshes.")] = None,
) -> None:
    """Say what would remain after a resection."""
    what = "+".join(remove) if remove else None
    planned = hepatree.plan(result, out, remove=what, margin=margin, height=height, weight=weight)
    print(json.dumps(planned.as_json(), indent=2) if as_json else planned)


@app.command()
def train(
    clean: Clean,
    out: Out,
    noisy: Noisy = None,
    unlabelled: Unlabelled = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="auto, supervised, mtcl, dc-multi-cl or one of 19 more.  [default: auto]"),
    ] = None,
    preset: Annotated[
        str | None,
        Option(metavar="NAME", help="fast or paper; or tumours, segments, trunks or liver.  [default: fast]"),
    ] = None,
    channels: Annotated[
        str | None, Option(metavar="i|p|c", help="For the paper preset: image, Sato map or both.  [default: c]")
    ] = None,
    start: Annotated[
        str | None,
        Option(metavar="FROM", help="scratch, bundled, or an earlier run.  [default: bundled for auto, else scratch]"),
    ] = None,
    steps: Steps = None,
    minutes: Minutes = None,
    seed: Annotated[int | None, Option(metavar="S", help="[default: 0]")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the run's checkpoint.")] = False,
    unchecked: Unchecked = False,
    cache: Annotated[Path | None, Option(metavar="DIR", help="Keep prepared cases here, for other runs.")] = None,
    device: Device = None,
) -> None:
    """Train a model on clean labels and noisy ones."""
    model = hepatree.train(
        clean,
        out,
        noisy=noisy,
        unlabelled=unlabelled,
        method=method,
        preset=preset,
        channels=channels,
        start=start,
        steps=steps,
        minutes=minutes,
        seed=seed,
        resume=resume,
        unchecked=unchecked,
        cache=cache,
        device=device,
    )
    _show(f"{out / 'model.safetensors'}: {model.name}, {model.training['steps_taken']} steps")


@app.command()
def compare(
    clean: Clean,
    out: Out,
    methods: Annotated[
        str, Option(metavar="A,B,...", help="Methods, runs of train, or bundled. All are held against the first.")
    ],
    noisy: Noisy = None,
    unlabelled: Unlabelled = None,
    folds: Annotated[int | None, Option(metavar="K", help="Cross-validate on the clean cases.  [default: 5]")] = None,
    test: Annotated[Path | None, Option(metavar="DIR", help="Score on this data set instead.")] = None,
    seeds: Annotated[int, Option(metavar="N", help="Repeat each run with N seeds.")] = 1,
    preset: Annotated[str, Option(metavar="NAME", help="fast or paper.")] = "fast",
    steps: Steps = None,
    minutes: Minutes = None,
    device: Device = None,
) -> None:
    """Compare methods on the same folds and seeds."""
    leaderboard = hepatree.compare(
        clean,
        out,
        [name.strip() for name in methods.split(",") if name.strip()],
        noisy=noisy,
        unlabelled=unlabelled,
        folds=folds,
        test=test,
        seeds=seeds,
        preset=preset,
        steps=steps,
        minutes=minutes,
        device=device,
    )
    _show(leaderboard.as_markdown())


@app.command()
def audit(
    noisy: Annotated[Path, Option(metavar="DIR", help="The data set whose labels to check.")],
    out: Out,
    clean: Annotated[Path | None, Option(metavar="DIR", help="Train the judge on this data set.")] = None,
    model: Annotated[Path | None, Option(metavar="RUN", help="The judge.  [default: the bundled model]")] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="How long to train on --clean.  [default: 1]")] = None,
    device: Device = None,
) -> None:
    """Find and repair wrong labels."""
    result = hepatree.audit(noisy, out, clean=clean, model=model, minutes=minutes, device=device)
    _show(f"{len(result.records)} cases: {result.noise}. {len(result.findings)} findings: see {out / 'report.html'}")
    for record in result.cases:
        if fault := record.whole_case_fault:
            _show(f"{record.case}: {fault.kind} ({fault.note})")
    if skipped := [record.case for record in result.records if record.noise is None]:
        raise InputError(f"not audited: {', '.join(skipped)}")


@app.command()
def apply(
    audit: Annotated[Path, Argument(metavar="AUDIT", help="The folder that audit wrote.")],
    out: Out,
    findings: Annotated[
        Path | None, Option(metavar="CSV", help="The reviewed findings.  [default: AUDIT/findings.csv]")
    ] = None,
) -> None:
    """Apply an audit's repairs, except the rejected ones."""
    review = hepatree.apply(audit, out, findings=findings)
    print(f"{out}: {review.applied} repairs applied, {review.rejected} rejected")


@app.command()
def evaluate(
    found: Annotated[Path, Argument(metavar="FOUND", help="A label file, or a data set.")],
    reference: Annotated[Path, Argument(metavar="REFERENCE", help="The same, with the true labels.")],
    within: Annotated[
        Path | None, Option(metavar="MASK", help="Score only inside this mask, or this data set's livers.")
    ] = None,
    mask: Annotated[
        str | None, Option(metavar="NAME", help="Score only vessels, tumours or segments.  [default: all there are]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score vessels, lesions and segments against reference labels."""
    scores = hepatree.evaluate(found, reference, within=within, mask=mask).as_json()
    print(json.dumps(scores, indent=2) if as_json else score_table(scores))


@app.command()
def phantoms(
    out: Out,
    count: Annotated[int, Option(metavar="N", help="How many to make.")] = 10,
    liver: Annotated[
        Path | None, Option(metavar="MASK", help="Grow them in this mask, or in this data set's livers.")
    ] = None,
    seed: Annotated[int, Option(metavar="S")] = 0,
) -> None:
    """Make synthetic scans with exact labels."""
    print(f"{out}: {len(hepatree.phantoms(out, count, liver=liver, seed=seed))} phantoms")


@app.command()
def demo(
    out: Annotated[Path | None, Option("--out", "-o", metavar="DIR", help="[default: a new hepatree-demo]")] = None,
) -> None:
    """Train on phantoms, then segment, score and draw an unseen one."""
    result = hepatree.demo(out)
    print(score_table(result.scores.as_json()))
    print(f"Picture: {result.picture}")


def _show(result: str) -> None:
    """Under torchrun every process has the result, and the first prints it."""
    if Team.join().is_leader:
        print(result, flush=True)


def main() -> None:
    # Importing torch makes many lasting objects, and searching them for cycles, again at exit, takes half a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # NumPy multiplies only small matrices here, and its idle threads would spin on the cores that the networks need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc gives each thread a heap of its own, and over a batch each would grow to the size of a network's features.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    try:
        app()
    except Exception as error:
        if (words := message_for(error)) is None:
            raise
        sys.exit(f"Error: {words}")
