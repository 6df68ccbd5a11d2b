"""What a user asked `train` for, kept as the options that they gave."""

import json
import shlex
from typing import Any

from pcclass.errors import UsageError

Options = dict[str, Any]  # From a flag's name to its value; a dict is a repeated KEY=VALUE flag.


def given(**values: Any) -> Options:
    """The options that have a value, as they will read back from JSON."""
    named = {name.rstrip("_").replace("_", "-"): value for name, value in values.items()}
    return json.loads(json.dumps({k: v for k, v in named.items() if v not in (None, {})}))


def command(options: Options) -> str:
    """The command line that gives `options`."""
    words = [word for name, value in options.items() for word in _words(name, value)]
    return shlex.join(["pcclass", "train", *words])


def differences(before: Options, now: Options) -> list[str]:
    """A phrase for each option that changed, such as "--epochs 4 (now --epochs 5)"."""

    def shown(name: str, options: Options) -> str:
        return shlex.join(_words(name, options[name])) if name in options else f"no --{name}"

    return [
        f"{shown(name, before)} (now {shown(name, now)})"
        for name in before | now
        if before.get(name) != now.get(name)
    ]


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Read KEY=VALUE words. A value is JSON, a list of numbers with commas, or else text."""
    settings = {}
    for pair in pairs or []:
        key, equals, text = pair.partition("=")
        if not equals:
            raise UsageError(f"expected KEY=VALUE, not {pair!r}")
        is_bare_list = "," in text and not text.startswith("[")
        try:
            value = json.loads(f"[{text}]" if is_bare_list else text)
        except ValueError:
            value = text
        settings[key.replace("-", "_")] = value
    return settings


def _words(name: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        return [word for key in value for word in (f"--{name}", f"{key}={_text(value[key])}")]
    return [f"--{name}", _text(value)]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
