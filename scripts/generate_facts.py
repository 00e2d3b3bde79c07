"""Turn the facts in ops/braid_native_functions.yaml into the table behind ops/op_facts.h."""

from __future__ import annotations

import argparse
import fnmatch
import re
import sys
from pathlib import Path
from typing import Any

import yaml
from generate_nodes import (
    FACT_KEYS,
    OPS,
    DeclarationError,
    aten_declarations,
    require_among,
    rule_names,
    write_if_changed,
)

BANNER = "// Generated from ops/braid_native_functions.yaml by scripts/generate_facts.py.\n"
HEADER = (OPS / "op_facts.h").read_text()
KINDS = re.findall(r"^  (\w+),$", HEADER, re.MULTILINE)
TRAITS = re.findall(r"^  bool (\w+) = false;$", HEADER, re.MULTILINE)
# These hold for an op's functional and in-place names alike, whichever of them the row has.
RULE_KEYS = ("checks", "range")

Facts = dict[str, Any]


def with_other_form(name: str) -> set[str]:
    return {name} if name.endswith("__") else {name.removesuffix("_"), f"{name.removesuffix('_')}_"}


def names_in(row: dict[str, Any]) -> set[str]:
    if "ops" not in row:
        return {row[key].partition(".")[0] for key in ("op", "in_place") if key in row}
    known = {overload.partition(".")[0] for overload in aten_declarations()}
    names: set[str] = set()
    for name in row["ops"]:
        names.update(fnmatch.filter(known, name) if "*" in name else {name, f"{name}_"} & (known | {name}))
    return names


def check_row(row: dict[str, Any]) -> None:
    for key in row if "ops" in row else ():
        require_among("key", key, ("ops", *FACT_KEYS))
    choices = {
        "checks": rule_names("value_rules.h", "ValueCheck"),
        "range": rule_names("value_rules.h", "RangeRule"),
        "computes": KINDS,
    }
    for key in row.keys() & choices.keys():
        require_among(key, row[key], choices[key])
    for trait in row.get("traits", []):
        require_among("trait", trait, TRAITS)
    for overload in [row["op"]] if "op" in row else row["ops"]:
        if declaration := aten_declarations().get(overload):
            for argument in row.get("names", {}).values():
                require_among("argument", argument, re.findall(r" (\w+)[=,)]", declaration["func"]))


def note(known: Facts, key: str, value: object) -> None:
    if known.setdefault(key, value) != value:
        raise DeclarationError(f"another row of that name has the {key} '{known[key]}'")


def add_row(facts: dict[str, Facts], row: dict[str, Any], accepts_any_values: bool) -> None:
    check_row(row)
    for name in names_in(row):
        for form in with_other_form(name) if accepts_any_values else ():
            facts.setdefault(form, {})["has_known_values"] = True
            for key in row.keys() & RULE_KEYS:
                note(facts[form], key, row[key])
        known = facts.setdefault(name, {})
        for key in row.keys() & {"computes", "names", "at_once"}:
            note(known, key, row[key])
        known.update(dict.fromkeys(row.get("traits", []), True))


def parse_facts(text: str) -> dict[str, Facts]:
    """By name, what all the rows of that name say."""
    facts: dict[str, Facts] = {}
    for section, rows in yaml.safe_load(text).items():
        for row in rows if rows and section != "non_native" else []:
            try:
                add_row(facts, row, accepts_any_values=section != "other")
            except DeclarationError as error:
                label = row.get("op") or ", ".join(row["ops"])
                raise DeclarationError(f"{section} entry '{label}': {error}") from error
    return facts


def initializer_of(name: str, known: Facts) -> str:
    fields = [f'.name = "{name}"']
    if "has_known_values" in known:
        fields.append(f".checks = checks::{known.get('checks', 'nothing')}")
    if "range" in known:
        fields.append(f".range = ranges::{known['range']}")
    if "at_once" in known:
        fields.append(f'.why_at_once = "{known["at_once"]}"')
    if "computes" in known:
        fields.append(f".computes = Computes::{known['computes']}")
    if "names" in known:
        pairs = ", ".join(f'{{"{role}", "{argument}"}}' for role, argument in known["names"].items())
        fields.append(f".names = {{{{{pairs}}}}}")
    fields += [f".{trait} = true" for trait in TRAITS if trait in known]
    return f"{{{', '.join(fields)}}}"


def write_facts(facts: dict[str, Facts]) -> str:
    rows = "".join(f"      {initializer_of(name, known)},\n" for name, known in sorted(facts.items()))
    return f"""{BANNER}#include <algorithm>

#include "ops/op_facts.h"

const braid::OpFacts& braid::facts_of(std::string_view name) {{
  static constexpr OpFacts kNone, kFacts[] = {{
{rows}  }};
  constexpr std::string_view kNamespace = "aten::";
  if (!name.starts_with(kNamespace)) return kNone;
  name.remove_prefix(kNamespace.size());
  const OpFacts* found = std::ranges::lower_bound(kFacts, name, {{}}, &OpFacts::name);
  return found != std::end(kFacts) && found->name == name ? *found : kNone;
}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("declarations", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    try:
        facts = parse_facts(options.declarations.read_text())
    except (DeclarationError, yaml.YAMLError, OSError) as error:
        sys.exit(f"{options.declarations}: {error}")
    write_if_changed(options.output, write_facts(facts))


if __name__ == "__main__":
    main()
