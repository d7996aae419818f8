"""Moving results between homes, and bringing in lm-eval's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evalq.api.lookup import Lookup, results_ledger
from evalq.api.models import update_mlflow
from evalq.errors import InputError
from evalq.home import Say, log
from evalq.options.flags import Name, listed
from evalq.results.records.scores import Run
from evalq.scheduler.ledger import inventory, transfer
from evalq.scheduler.models import names
from evalq.scheduler.models.names import KnownModel
from evalq.scheduler.models.refs import Naming
from evalq.scheduler.transfer import exports, lm_eval_import
from evalq.scheduler.transfer.exports import ExportedJob, ExportedRun
from evalq.settings import Settings
from evalq.tasks.data.sources import written_whole
from evalq.tasks.packing import digest


@dataclass(frozen=True)
class Transferred:
    models: tuple[str, ...]
    results: int
    """Those that were written to the file, or added to the ledger."""
    already_there: int = 0


def export_results(*models: Name, output: Name, private_rows: bool = False) -> Transferred:
    """Write the finished results of the models, or of all, to one file, with their instances, responses and task files.

    A task that is `private`, such as GPQA, gives only its scores, unless `private_rows` is set.
    """
    path, written = Path(output), list[str]()

    def noting(jobs: Iterable[ExportedJob]) -> Iterator[ExportedJob]:
        for job in jobs:
            written.extend(each.run.model for each in job.runs if not job.continued)
            yield job

    with results_ledger(Settings.load()) as ledger:
        lookup = Lookup(ledger)
        chosen = [alias for model in lookup.all_of(listed(models)) for alias in model.aliases]
        if not any(model.results for model in chosen):
            raise InputError("There is no finished job to export. `evalq models` lists what there is.")
        try:
            with written_whole(path) as part:
                exports.write(
                    part,
                    noting(
                        transfer.finished_jobs(ledger, chosen if models else lookup.known, private_rows=private_rows)
                    ),
                )
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}. Choose another --output.") from None
    return Transferred(tuple(dict.fromkeys(written)), len(written))


def _naming(run: Run) -> tuple[Naming, str]:
    return Naming(run.model, run.source, run.series, run.step), run.fingerprint


def _names_here(runs: Sequence[ExportedRun], here: Sequence[KnownModel], say: Say) -> dict[tuple[Naming, str], Naming]:
    """For each model that arrives, a name that stands for no other."""
    arriving = dict.fromkeys(_naming(each.run) for each in sorted(runs, key=lambda each: each.submitted))
    weights, known, found = defaultdict(set), list(here), {}
    for naming, fingerprint in arriving:
        weights[naming.name].add(fingerprint)
    holders = {model.name: model for model in here}
    familiar = {(model.name, model.fingerprint) for model in here}
    for naming, fingerprint in arriving:
        new, note = (
            (naming, None) if (naming.name, fingerprint) in familiar else names.settle(naming, fingerprint, known)
        )
        holder = holders.get(new.name)
        if holder and holder.fingerprint not in weights[naming.name] and (new.name, fingerprint) not in familiar:
            new = replace(new, name=f"{new.name}@{fingerprint[:6]}")
            note = f"{naming.name} is named {new.name}, to tell it from the model of that name here"
        if note:
            say(note)
        found[naming, fingerprint] = new
        known.append(KnownModel(new.name, fingerprint, new.source, new.series, new.step))
    return found


def _with_task_here(arriving: ExportedRun, folder: Path) -> Run:
    """A run whose task file is not on this machine gets the one in this clone, or else the copy that came with it."""
    run, (file, colon, rest) = arriving.run, (arriving.run.selector or [""])[-1].partition(":")
    if Path(file).name not in arriving.task_files or Path(file).is_file():
        return run
    here = (parent / run.project_path.partition(":")[0] for parent in (Path.cwd(), *Path.cwd().parents))
    if found := next((path for path in here if run.project_path and path.is_file()), None):
        return replace(run, selector=("--task", f"{found}{colon}{rest}"))
    copy = folder / digest(arriving.task_files)[:16]
    for name, text in arriving.task_files.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes(text.encode())
    return replace(run, selector=("--task", f"{copy / Path(file).name}{colon}{rest}"), project_path="")


def import_results(path: Name, *, say: Say = log) -> Transferred:
    """Add the results in an export, or in lm-eval's output folder. A damaged file changes nothing."""
    given = Path(path).expanduser()
    if not given.exists():
        raise InputError(f"There is no file or folder {given}. Give what `evalq export` or lm-eval wrote.")
    jobs: Iterable[ExportedJob]
    if lm_eval_import.may_be(given):
        jobs = lm_eval_import.read(given, say)
        runs = [each for job in jobs for each in job.runs]
    else:
        runs, jobs = exports.check(given), exports.read(given)
    settings = Settings.load()
    settings.check_experiment()
    with results_ledger(settings) as ledger:
        namings = _names_here(runs, inventory.known(ledger), say)

        def named(job: ExportedJob) -> ExportedJob:
            for each in job.runs:
                naming = namings[_naming(each.run)]
                each.run = replace(each.run, model=naming.name, series=naming.series)
                each.run = each.run if job.continued else _with_task_here(each, settings.home / "tasks")
            return job

        added, present = transfer.add(ledger, map(named, jobs), settings.experiment, settings.destination)
        update_mlflow(settings, ledger, say)
    return Transferred(tuple(dict.fromkeys(naming.name for naming in namings.values())), added, present)
