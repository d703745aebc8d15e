"""An experiment file: the flags of `verify`, in TOML."""

import tomllib
from pathlib import Path
from typing import Any

from backproof.impl.files import PathLike
from backproof.readers.files import check_format, opened
from backproof.theory.errors import InputError, suggestion

FORMAT = 1
OUTPUTS = ("html", "json", "junit", "figures")
_TABLES = (".csv", ".tsv", ".gz", ".parquet", ".pq", ".xlsx", ".xlsm")
_TEXT, _WHOLE, _NUMBER, _TRUTH = (str,), (int,), (int, float), (bool,)
_FILES = ("data", "save_trace", "failures", *OUTPUTS)
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys((*_FILES, "g", "f", "method", "decimal", "loss", "encoding", "sheet"), _TEXT),
    **dict.fromkeys(("batch_size", "cycles", "seed", "seeds", "digits", "format"), _WHOLE),
    **dict.fromkeys(("momentum", "adaptive", "certify_seconds"), _NUMBER),
    **dict.fromkeys(
        ("bias", "no_bias", "scale", "no_scale", "certify", "nesterov", "header", "no_header"), _TRUTH
    ),
    **dict.fromkeys(("param", "expect"), (dict, list, str)),
    **dict.fromkeys(("target", "drop"), (list, str, int)),
    **dict.fromkeys(("schedule", "penalty"), (str, int, float)),
    "hidden": (int, list, str),
    "rerun": (int, str),
}
_WORDS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


def read_experiment(path: PathLike) -> dict[str, Any]:
    """The settings, named as the flags are. A relative path in it starts from the file's own folder."""
    if Path(path).suffix.lower() in _TABLES:
        raise InputError(
            f"{path} is named as a table of data, and an experiment file in TOML is expected here. "
            "Give a table as --data FILE --target COLUMN, or in Python as data= and target=."
        )
    with opened(path, megabytes=1) as file:
        try:
            found = tomllib.loads(file.read())
        except (ValueError, RecursionError) as error:
            raise InputError(
                f'{path} is not valid TOML: {error}. Write settings as in hidden = 8 or g = "tanh".'
            ) from error
    # One heading above all of the settings, such as [verify], changes nothing.
    for heading in ("verify", "experiment"):
        if isinstance(found.get(heading), dict):
            found = found.pop(heading) | found
    settings: dict[str, Any] = {}
    for typed, value in found.items():
        name = typed.strip().lower().replace("-", "_").replace(" ", "_")
        if name in ("lemma", "lemmas", "rule"):
            raise InputError(
                f"{path} sets {typed}, but an experiment file runs no code. Give --lemma or --rule instead."
            )
        if name not in _TYPES:
            raise InputError(f"{path} has the unknown setting {typed!r}. {suggestion(name, _TYPES)}")
        value = (
            int(value) if _TYPES[name][0] is int and type(value) is float and value.is_integer() else value
        )
        if type(value) not in _TYPES[name]:
            raise InputError(
                f"In {path}, {typed} is {value!r}. It should be "
                f"{' or '.join(_WORDS[kind] for kind in _TYPES[name])}."
            )
        name, value = _as_flag(name, value, Path(path).parent)
        if name in settings:
            raise InputError(f"{path} sets {name} twice. Keep one.")
        settings[name] = value
    check_format(path, settings.pop("format", FORMAT), FORMAT)
    return settings


def _as_flag(name: str, value: Any, folder: Path) -> tuple[str, Any]:
    if name.startswith("no_"):
        return name.removeprefix("no_"), not value
    if name in _FILES and value != "-":
        return name, str(folder / value)
    if isinstance(value, dict):
        return name, [f"{key}={item}" for key, item in value.items()]
    if name == "hidden":
        return name, ",".join(map(str, value)) if isinstance(value, list) else value
    if list in _TYPES[name]:
        return name, [*map(str, value if isinstance(value, list) else [value])]
    return name, str(value) if str in _TYPES[name] else value
