"""From the keys that a user gave to checked options. A key that is None counts as left out."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from monai_ssl_plugin.errors import InputError, ProblemsError, nearest_name, refuse
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.options import Options, Presets, Tag, TrainingOptions
from monai_ssl_plugin.run.record import Record

type Keys = Mapping[str, Any]


def training_options(
    job: Job,
    keys: Keys,
    begun: Record | None = None,
    presets: tuple[Presets, Presets] | None = None,
    auto_size: str = "small",
) -> TrainingOptions:
    """A key that is left out has the value that the run began with, else its method's, its size's or its default.

    Args:
        presets: sizes and methods in place of the job's own.
    """
    kind, keys = job.training_options, given(keys)
    sizes, methods = presets or (kind.SIZES, kind.METHODS)
    if begun and begun.job != job.name:
        raise InputError(f"{keys['output_dir']} holds a run of {begun.job}. Choose another output_dir")
    choice = {key: str(keys.get(key, kind.model_fields[key].default)) for key in ("size", "method")}
    if choice["size"] == "auto":
        choice["size"] = begun.options["size"] if begun else auto_size if auto_size in sizes else "small"
    values: dict[str, Any] = {}
    for (key, name), table in zip(choice.items(), (sizes, methods), strict=True):
        if name not in table:
            raise InputError(f"{key} must be one of {', '.join(table)}, got '{name}'.{nearest_name(name, list(table))}")
        values |= table[name]
    return validated(kind, values | (begun.defaults if begun else {}) | keys | choice)


def defaults_taken(options: TrainingOptions, keys: Keys) -> dict[str, Any]:
    """What the keys that were left out came to, as far as they matter to the model."""
    free = options.tagged(Tag.FREE) - {"test_views"}
    return options.model_dump(mode="json", exclude={*given(keys), *free, "size", "method"})


def given(keys: Keys) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def refuse_unknown_keys(kind: type[Options], keys: Keys) -> None:
    known = list(kind.model_fields)
    refuse([f"no config key is called '{key}'.{nearest_name(key, known)}" for key in keys if key not in known])


def validated[AnyOptions: Options](kind: type[AnyOptions], keys: Keys) -> AnyOptions:
    try:
        return kind.model_validate(keys)
    except ValidationError as error:
        # A key with a choice of types has an error for each. The first names the plain type.
        firsts = {found["loc"][:1]: found for found in reversed(error.errors())}
        problems = [
            (f"{e['loc'][0]} is {keys.get(str(e['loc'][0]))!r}: " if e["loc"] else "")
            + e["msg"].removeprefix("Value error, ")
            for e in reversed(firsts.values())
        ]
        raise ProblemsError(problems) from None
