"""The gallery of example specs, for `estcli new`."""

from __future__ import annotations

import os
import sys
from itertools import groupby
from pathlib import Path

import yaml

from estcli.errors import Invalid
from estcli.report.layout import Block, Line, Screen, facts
from estcli.spec.suggestions import quote, suggest

PACKAGE = Path(__file__).resolve().parents[1]
GALLERY = PACKAGE / "specs" if (PACKAGE / "specs").is_dir() else PACKAGE.parent / "specs"  # a wheel, or a checkout


def examples() -> list[Path]:
    return sorted(GALLERY.glob("*/*.yaml"))


def show_examples() -> None:
    page: list[Block] = []
    for topic, paths in groupby(examples(), key=lambda path: path.parent.name):
        titles = ((path.stem, yaml.load(path.read_bytes(), yaml.BaseLoader).get("title", "")) for path in paths)
        page += [Line(topic, "bold"), *facts(titles)[1:], Line()]
    Screen(sys.stdout).print([*page, Line("Copy one with: estcli new NAME")])


def copy_example(name: str, destination: str) -> list[Path]:
    """Copy a spec and the data files that it names. If any would replace a different file, nothing is written."""
    known = {key: path for path in examples() for key in (path.stem, f"{path.parent.name}/{path.stem}")}
    if (source := known.get(name.removesuffix(".yaml"))) is None:
        raise Invalid(f"There is no example {quote(name)}.{suggest(name, known)} `estcli new` lists them.")
    is_folder = os.path.isdir(destination) or destination.endswith(("/", os.sep))
    target = Path(destination, source.name) if is_folder else Path(destination)
    text = source.read_text(encoding="utf-8")
    data = [path for path in source.parent.iterdir() if path.suffix != ".yaml" and path.name in text]
    copies = {target: source} | {target.parent / path.name: path for path in data if not _is_there(path, target.parent)}
    if taken := next((path for path in copies if os.path.lexists(path)), None):
        raise Invalid(f"{taken} exists already, so nothing was written. Give another name or folder.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for path, original in copies.items():
            with open(path, "xb") as file:
                file.write(original.read_bytes())
    except OSError as error:
        raise Invalid(f"{error.filename} can't be written: {error.strerror}.") from None
    return list(copies)


def _is_there(data: Path, folder: Path) -> bool:
    return (folder / data.name).is_file() and (folder / data.name).read_bytes() == data.read_bytes()
