"""`verify_project`: verify every [models.NAME] of the settings, and gather the results in one table."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import check_output
from fqtool.core.base.notes import Note, Progress
from fqtool.core.base.options import as_list, takes_options
from fqtool.verify.options import ProjectOptions, VerifyOptions
from fqtool.verify.pipeline import evaluate, input_files
from fqtool.verify.reports.project_content import ModelResult, figures
from fqtool.verify.reports.report import ProjectReport, check_format
from fqtool.verify.saving import Outcome, explaining_kept_baselines, save, with_baseline_note
from fqtool.verify.settings.file import layered, read_settings


@takes_options(ProjectOptions)
def verify_project(options: ProjectOptions) -> ProjectReport:
    """Verify each model that the settings file `config` lists. The options are those of `verify_models`, for all.

    `report` names the table of all models. A model that cannot be read is no exception: see its `.error`.
    """
    with explaining_kept_baselines(options.update_baseline):
        models, table_paths = _plan(options)
        outcomes, errors = dict[str, Outcome](), dict[str, str]()
        for name, model in models.items():
            try:
                outcomes[name] = evaluate(replace(model, on_progress=_named_progress(name, options.on_progress)))
            except InputError as error:
                errors[name] = str(error)
        passed = not errors and all(each.report.passed for each in outcomes.values())
        outcomes = {name: with_baseline_note(each, passed=passed) for name, each in outcomes.items()}
        notes = []
        if options.update_baseline and not passed:
            notes.append(Note("No baseline was written, because not every model passed.", True))
        rows = (_row(name, outcomes.get(name), errors.get(name)) for name in models)
        table = ProjectReport(passed, tuple(rows), tuple(notes))
        save(list(outcomes.values()), [(table, path) for path in table_paths], passed=passed)
    return table


def _plan(options: ProjectOptions) -> tuple[dict[str, VerifyOptions], list[Path]]:
    """Each model's options, and the files for the table."""
    settings = read_settings(options.config)
    if not settings.models:
        heading = "[tool.fqtool.models.NAME]" if Path(options.config).name == "pyproject.toml" else "[models.NAME]"
        raise InputError(f"{options.config} lists no models. Add a {heading} for each, or give FLOAT and QUANTIZED.")
    table_paths = [Path(each) for each in as_list(layered(settings.top, vars(options)).get("report"))]
    top, flags = (layer | {"report": None} for layer in (settings.top, vars(options)))
    models = {name: VerifyOptions(**layered(top, section, flags)) for name, section in settings.models.items()}
    _check_files(models, table_paths)
    return models, table_paths


def _check_files(models: Mapping[str, VerifyOptions], table_paths: list[Path]) -> None:
    """Refuse a file with two uses, such as one baseline that two models inherit."""
    inputs = [each for model in models.values() for each in input_files(model)]
    uses = [(path, "the table") for path in dict.fromkeys(table_paths)]
    for name, model in models.items():
        uses += [(Path(path), f'the report of "{name}"') for path in as_list(model.report)]
        uses += [(Path(path), f'the baseline of "{name}"') for path in as_list(model.baseline)]
    first_uses: dict[str, str] = {}
    for path, use in uses:
        if (first := first_uses.setdefault(os.path.realpath(path), use)) != use:
            raise InputError(f"{path} is both {first} and {use}. Name a file of its own in each model's section.")
    for path in table_paths:
        check_format(path)
        check_output(path, *inputs)


def _named_progress(name: str, on_progress: Progress) -> Progress:
    return lambda stage, done, total: on_progress(f"{name}: {stage}", done, total)


def _row(name: str, outcome: Outcome | None, error: str | None) -> ModelResult:
    if outcome is None:
        return ModelResult(name, False, error, (), None)
    return ModelResult(name, outcome.report.passed, None, figures(outcome.before, outcome.now), outcome.report)
