"""A policy file's text as plain values: JSON, or YAML 1.2 as DSH reads it, where `off` is a word and 010 is ten."""

import json
import re
from collections.abc import Iterable
from typing import Any, Self

import yaml

from sessions.errors import Refused, Translatable

MAX_POLICY_BYTES = 500_000
DOTTED = re.compile(r"\d{1,3}\.\d{3}")
SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?\d[\d_]{0,30}",
    "float": r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?",
}


class BadPolicy(Refused):
    """A file that cannot be taken in. `problems` has a sentence for each thing that is wrong with it."""

    def __init__(self, message: str, /, **params: object) -> None:
        super().__init__(message, **params)
        self.problems = [self.text]

    @classmethod
    def listing(cls, problems: list[Translatable]) -> Self:
        error = cls("\n".join(map(str, problems)))
        error.problems = problems
        return error


class Expression(str):
    """A value with a tag such as `!!js`, which only DSH can work out."""


class Dotted(float):
    """Such as 50.000, which is fifty in some countries and fifty thousand in others."""


def _decimal(text: str) -> float:
    return Dotted(text) if DOTTED.fullmatch(text) else float(text)


class YamlLoader(yaml.BaseLoader):
    def mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        return _unique((str(key.value), self.construct_object(value, deep=True)) for key, value in node.value)


for _name, _pattern in SCALARS.items():
    YamlLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_name}", re.compile(rf"(?:{_pattern})\Z"), None)
for _name, _make in {
    "null": lambda loader, node: None,
    "bool": lambda loader, node: node.value.lower() == "true",
    "int": lambda loader, node: int(node.value),
    "float": lambda loader, node: _decimal(node.value),
    "js": lambda loader, node: Expression(node.value),
    "map": YamlLoader.mapping,
}.items():
    YamlLoader.add_constructor(f"tag:yaml.org,2002:{_name}", _make)


def load(data: bytes) -> Any:
    if len(data) > MAX_POLICY_BYTES:
        raise BadPolicy(
            "The file has {size:,} bytes, and the limit for a policy is {limit:,}.",
            size=len(data),
            limit=MAX_POLICY_BYTES,
        )
    try:
        text = data.decode(json.detect_encoding(data))
        try:
            return json.loads(text, object_pairs_hook=_unique, parse_float=_decimal)
        except json.JSONDecodeError as error:
            if re.match(r'\s*(\{\s*"|\{?\s*/[/*])', text):
                raise BadPolicy(
                    "Invalid JSON at line {line}, column {column}: {detail}.",
                    line=error.lineno,
                    column=error.colno,
                    detail=error.msg,
                ) from None
        documents = [each for each in yaml.load_all(text, YamlLoader) if each is not None]
    except UnicodeError as error:
        raise BadPolicy("The file is not UTF-8 text ({detail}). Save it as UTF-8.", detail=error) from None
    except RecursionError:
        raise BadPolicy("The file is nested too deeply to be a policy.") from None
    except yaml.MarkedYAMLError as error:
        where = ""
        if mark := error.problem_mark:
            where = f" at line {mark.line + 1}, column {mark.column + 1}"
        raise BadPolicy("Invalid YAML{where}: {detail}.", where=where, detail=error.problem) from None
    except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
        raise BadPolicy("Invalid YAML: {detail}.", detail=str(error).partition(chr(10))[0]) from None
    return documents[0] if len(documents) == 1 else documents


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise BadPolicy("`{key}` is set twice. Keep one of the two.", key=key)
        mapping[key] = value
    return mapping
