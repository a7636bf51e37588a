"""Writes configuration.md and api.md from the settings classes and docstrings. `make docs` runs it."""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

import graphcast_ocean as gco
from graphcast_ocean.data.sources import ForcingSource, Region, Source
from graphcast_ocean.mesh.parts import BathymetryFile, CoastFile, MapFile, SizeField, Strait
from graphcast_ocean.model.stepper import Stepper
from graphcast_ocean.settings import Settings
from graphcast_ocean.training.settings import Extremes, ReweightingSettings, Stage
from graphcast_ocean.workflows.study_file import Study, Variant

NOTICE = "<!-- Written by `make docs`. Edit the docstrings, not this file. -->\n"
INNER_TABLES = {
    Source: "A source",
    ForcingSource: "`[forcing]` of a sources file",
    Region: "A region",
    SizeField: "A size field",
    Strait: "A strait",
    MapFile: "A map file",
    CoastFile: "A coast file",
    BathymetryFile: "A bathymetry file",
    Stage: "A stage",
    Extremes: "`[training.extremes]`",
    ReweightingSettings: "`[training.dwmse]`",
    Study: "A study file",
    Variant: "A variant",
}
CONFIGURATION = """# Configuration

An experiment is a TOML file. Only `data.path` and `task.state` are required, and paths are relative to the file.
`--set training.steps=100` changes a setting, with a TOML value, a bare string, or nothing for its default; paths given
that way are relative to the working folder. Every default that was chosen for the data is written to
`RUN/experiment.toml`.

Compiled steps, statistics and coastline meshes are cached in the user's cache folder, or in `GRAPHCAST_OCEAN_CACHE`.
[Data](data.md), [meshes](meshes.md), [recipes](recipes.md), [extremes](extremes.md) and [scaling](scaling.md) explain
the settings.
"""
API = """# Python API

```python
import graphcast_ocean as gco
```

Wherever a call takes data, it may be an `xarray.Dataset`, a file, store, folder, glob or URL, a list of those, or a
dictionary with the keys of [`[data]`](configuration.md#data). [Usage](usage.md) has an example.
"""
METHODS = {
    gco.Model: ("forecast", "stepper"),
    Stepper: ("step", "state", "time", "next_time", "forcing_names"),
    gco.Experiment: ("read", "parse", "changed", "to_toml"),
    gco.Comparison: ("prediction", "error", "to_grid", "tails"),
}


def link(table: type[Settings]) -> str:
    title = INNER_TABLES[table]
    anchor = "".join(letter for letter in title.lower() if letter.isalnum() or letter == " ").replace(" ", "-")
    return f"[{title[0].lower()}{title[1:]}](#{anchor})"


def choices(annotation: Any) -> Iterator[str]:
    if get_origin(annotation) is Literal:
        yield from (f"`{value}`" for value in get_args(annotation) if isinstance(value, str))
    elif isinstance(annotation, type) and issubclass(annotation, Settings):
        yield link(annotation)
    else:
        for inner in get_args(annotation):
            yield from choices(inner)


def row(key: str, field: FieldInfo) -> str:
    if not field.description:
        raise ValueError(f"The setting {key} has no docstring.")
    meaning, _, default = " ".join(field.description.split()).partition(" Default: ")
    if field.is_required():
        default = "required"
    elif not default and field.default not in (None, (), {}) and not isinstance(field.default, Settings):
        default = f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"
    if allowed := ", ".join(choices(field.annotation)):
        meaning += f" Takes {allowed}."
    return f"| `{key}` | {default.removesuffix('.')} | {meaning} |"


def table_section(title: str, table: type[Settings]) -> str:
    parent = table.__base__
    rows = [row(key, field) for key, field in table.model_fields.items() if key not in parent.model_fields]
    about = [inspect.cleandoc(table.__doc__)] if table.__doc__ else []
    about += [f"It also has the keys of {link(parent)}."] if parent is not Settings else []
    return "\n\n".join([f"## {title}", *about, "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])])


def configuration() -> str:
    tables = {field.annotation: f"`[{name}]`" for name, field in gco.Experiment.model_fields.items()} | INNER_TABLES
    return "\n".join([NOTICE, CONFIGURATION, *(table_section(title, table) + "\n" for table, title in tables.items())])


def entry(name: str, member: Any, level: str) -> str:
    parts = [f"{level} `{name}`"]
    if inspect.isroutine(member):
        parameters = [p.replace(annotation=p.empty) for p in inspect.signature(member).parameters.values()]
        call = f"{name}{inspect.Signature([p for p in parameters if p.name != 'self'])}"
        parts.append(f"```python\n{textwrap.fill(call, 110, subsequent_indent='    ')}\n```")
    if not (about := inspect.getdoc(member)):
        raise ValueError(f"{name} has no docstring.")
    return "\n\n".join([*parts, about, *attributes(member)]) + "\n"


def attributes(member: Any) -> list[str]:
    """Of a dataclass. Python keeps no docstrings of attributes, so they are read from the source."""
    if not hasattr(member, "__dataclass_fields__"):
        return []
    body = ast.parse(inspect.getsource(member)).body[0].body
    rows = [
        f"| `{node.target.id}` | `{ast.unparse(node.annotation).replace(' | None', '')}` | "
        f"{after.value.value if isinstance(after, ast.Expr) else ''} |"
        for node, after in zip(body, [*body[1:], None], strict=True)
        if isinstance(node, ast.AnnAssign)
    ]
    return ["\n".join(["| Attribute | Type | |", "|---|---|---|", *rows])]


def api() -> str:
    members = {name: getattr(gco, name) for name in gco.__all__} | {"Stepper": Stepper}
    entries = []
    for name, member in members.items():
        entries.append(entry(name, member, "##"))
        entries += [entry(f"{name}.{method}", getattr(member, method), "###") for method in METHODS.get(member, ())]
    return "\n".join([NOTICE, API, *entries])


PAGES = {"configuration.md": configuration, "api.md": api}

if __name__ == "__main__":
    for page, text in PAGES.items():
        Path(__file__).with_name(page).write_text(text(), encoding="utf-8")
