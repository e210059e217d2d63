"""Write docs/keys.md from the jobs' options."""

import json
from pathlib import Path
from typing import Any

from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.registry import JOBS

PAGE = Path(__file__).resolve().parents[1] / "docs/keys.md"
INTRODUCTION = """# Keys

<!-- Written by tools/write_keys.py from the options in monai_ssl_plugin/jobs. -->

Give a key as `--key value`, as a line of your config, or as an argument of `train` or `Predictor`. One that you leave
out takes its value from the method, else from the size, else from the default. Evaluation and inference take only the
keys marked *. A key that doesn't exist is refused."""


def shown(value: Any) -> str:
    if value is None:
        return "none"
    text = str(value) if isinstance(value, str | Path) else json.dumps(value)
    return f"`{text}`"


def default(job: Job, key: str) -> str:
    options = job.training_options
    field = options.model_fields[key]
    sizes: dict[str, list[str]] = {}
    for size, values in options.SIZES.items():
        sizes.setdefault(shown(values.get(key, None if field.is_required() else field.default)), []).append(size)
    if len(sizes) == 1:
        return "" if key == "output_dir" else next(iter(sizes))
    return "; ".join(f"{', '.join(names)}: {value}" for value, names in sizes.items())


def row(job: Job, key: str) -> str:
    meaning = " ".join((job.training_options.model_fields[key].description or "").split())
    return f"| `{key}`{' *' * (key in job.prediction_options.model_fields)} | {default(job, key)} | {meaning} |"


def table(rows: list[str]) -> str:
    return "\n".join(["| key | default | meaning |", "|---|---|---|", *rows])


def page() -> str:
    rows = {job.name: [row(job, key) for key in job.training_options.model_fields] for job in JOBS}
    common = [line for line in rows[JOBS[0].name] if all(line in own for own in rows.values())]
    parts = [INTRODUCTION, "## Every job", table(common)]
    for job in JOBS:
        methods = [
            f"| `{name}` | {', '.join(f'`{key}` {shown(value)}' for key, value in values.items())} |"
            for name, values in job.training_options.METHODS.items()
        ]
        parts += [f"## {job.name.capitalize()}", table([line for line in rows[job.name] if line not in common])]
        parts.append("\n".join(["| method | sets |", "|---|---|", *methods]))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
