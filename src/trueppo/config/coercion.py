"""Values as people write them (`10M`, `1e7`, `"0.2"`, `off`, `64,64`) become typed values."""

import ast
import json
import math
import numbers
import re
import tomllib
from collections.abc import Callable, Mapping
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

_OFF = {"off", "none", "null", "false", "no"}
_ON = {"on", "true", "yes"}
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?) ?([kmgb]?)")


def coerce(value: Any, annotation: Any) -> Any:
    """Convert `value` to the annotated type, or raise ValueError saying what is expected."""
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    if NoneType in options and (value is None or value is False or _word(value) in _OFF):
        return None
    for option in options:
        try:
            return _convert(value, option)
        except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError):
            continue
    raise ValueError(" or ".join(filter(None, map(describe, options))))


def describe(option: Any) -> str:
    if get_origin(option) is Literal:
        return " or ".join(get_args(option))
    if get_origin(option) is tuple:
        return "a list such as 64,64" if get_args(option)[0] is int else "a list such as a,b"
    if get_origin(option) is dict:
        return """a table such as '{"size": 5}' or size=5"""
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "a name"}
    return {**words, NoneType: "off"}.get(option, "")


def _word(value: Any) -> str | None:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else None


def _convert(value: Any, option: Any) -> Any:
    origin, word = get_origin(option), _word(value)
    if origin is Literal:
        if value is None or value is False or word in _OFF:
            return _one_of(("off", "none"), get_args(option))
        return _one_of((word,), get_args(option))
    if origin is tuple:
        if isinstance(value, str):
            value = [] if word in _OFF else re.findall(r"""[^\s,;\[\]()"']+""", value)
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, get_args(option)[0]) for item in items)
    if origin is dict:
        return _table(value)
    if origin is Callable and callable(value):
        return value
    if option is str and isinstance(value, str):
        return value.strip()
    if option is bool and str(value).strip().lower() in _ON | _OFF | {"0", "1"}:
        return str(value).strip().lower() in _ON | {"1"}
    if option in (int, float):
        number = _number(value)
        if option is float or number == int(number):
            return option(number)
    raise ValueError


def _one_of(words: tuple[str | None, ...], choices: tuple[str, ...]) -> str:
    for choice in choices:
        if _word(choice) in words:
            return choice
    raise ValueError


def _number(value: Any) -> Any:
    if isinstance(value, str):
        text = value.strip().lower().replace("_", "").replace("\N{MINUS SIGN}", "-")
        # One comma could be a decimal mark; two or more can only group thousands.
        if re.fullmatch(r"\d{1,3}(,\d{3}){2,}|\d{1,3}( \d{3})+", text):
            text = re.sub("[, ]", "", text)
        if match := _NUMBER.fullmatch(text):
            value = Decimal(match[1]) * _MULTIPLES[match[2]]
    is_number = isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)
    if is_number and math.isfinite(value):
        return value
    raise ValueError


def _table(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        text = value.strip()
        if text.startswith("{"):
            value = _literal(text)
        else:
            pairs = re.split(r"[,\s]\s*(?=[A-Za-z_]\w*\s*=)", text) if text else []
            split = (pair.split("=", 1) for pair in pairs)
            value = {key.strip(): _literal(item.strip()) for key, item in split}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ValueError
    return dict(value)


def _literal(text: str) -> Any:
    """A JSON, Python or TOML literal; failing those, the text itself."""
    for parse in (json.loads, ast.literal_eval, lambda text: tomllib.loads(f"x={text}")["x"]):
        try:
            return parse(text)
        except (ValueError, SyntaxError):
            continue
    return text
