"""YAML as Hydra and OmegaConf read it: `1e-3` is a number, a date is text, `${a.b}` a reference."""

import functools
import re
from collections import Counter
from pathlib import Path
from typing import Any

from trueppo.errors import ConfigError

_MOST_VALUES, _LONGEST_CHAIN = 1_000_000, 20
_TAG = "tag:yaml.org,2002:"
_EXPONENT = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)[eE][-+]?\d+$")
_REFERENCE = re.compile(r"\$\{([^{}]*)\}")


def read(path: Path, text: str) -> dict[str, Any]:
    import yaml

    try:
        stored = yaml.load(text, _loader())
        if not isinstance(stored, dict):
            raise ConfigError(f"{path} holds no settings. Write one `name: value` a line.")
        _require_few_values(stored, path)
        return {str(name): _resolved(value, stored) for name, value in stored.items()}
    except ConfigError:
        raise
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        problem = " ".join(str(error).split())[:300]
        raise ConfigError(f"{path} is not plain YAML: {problem}. Write `name: value`.") from None


@functools.cache
def _loader() -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            keys = Counter(key.value for key, _ in node.value if key.tag == f"{_TAG}str")
            for key in () if hasattr(node, "is_merged") else (k for k in keys if keys[k] > 1):
                raise ConfigError(f"In the YAML file, {key} is given twice. Delete one.")
            return super().construct_mapping(node, deep)

        def flatten_mapping(self, node: Any) -> None:
            node.is_merged = True  # from now on, its own keys repeat those of `<<`
            super().flatten_mapping(node)

    Loader.add_implicit_resolver(f"{_TAG}float", _EXPONENT, list("-+.0123456789"))
    Loader.add_constructor(f"{_TAG}timestamp", lambda loader, node: node.value)
    # The Zoo saves a run's settings as an OrderedDict, which is read as plain data.
    Loader.add_constructor(
        f"{_TAG}python/object/apply:collections.OrderedDict",
        lambda loader, node: dict(*loader.construct_sequence(node, deep=True)),  # type: ignore[arg-type]
    )
    return Loader


def _require_few_values(stored: Any, path: Path) -> None:
    waiting, count = [stored], 0
    while waiting:  # a few aliases can stand for a billion values
        node = waiting.pop()
        waiting += (
            node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        )
        if (count := count + 1) + len(waiting) > _MOST_VALUES:
            raise ConfigError(f"{path} stands for over {_MOST_VALUES:,} values. Use fewer aliases.")


def _resolved(value: Any, root: dict[str, Any]) -> Any:
    """A value that is all one reference to a plain value is followed. Hydra must do the rest."""
    if isinstance(value, dict):
        return {key: _resolved(item, root) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, root) for item in value]
    given = value
    for _ in range(_LONGEST_CHAIN):
        if isinstance(value, str) and (reference := _REFERENCE.fullmatch(value)):
            value = root
            for key in reference[1].split("."):
                value = value.get(key, given) if isinstance(value, dict) else given
    return given if isinstance(value, dict | list) else value


def require_resolved(name: str, value: Any) -> None:
    if re.search(r"\$\{|'\?\?\?'", repr(value)):
        raise ConfigError(
            f"{name} is {value!r:.60}, which only Hydra can fill in. Write the value itself, or "
            "save the output of `--cfg job --resolve`."
        )
