"""Turn ops/braid_native_functions.yaml into node classes, their Lower bodies and unboxed dispatcher kernels."""

from __future__ import annotations

import argparse
import functools
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torchgen
import yaml
from torchgen import local
from torchgen.api.types import DispatcherSignature
from torchgen.model import Argument, BaseTy, BaseType, FunctionSchema, ListType, OperatorName, OptionalType, Type

ROLES = ("Attribute", "Size", "Setting", "Operand", "Alpha", "Exponent", "Divisor", "Scale")
OPS = Path(__file__).resolve().parents[1] / "ops"
FACT_KEYS = ("checks", "range", "computes", "names", "traits", "at_once")
KEYS = ("op", "in_place", "foreach", "shape", "probe", "roles", "channels_last", *FACT_KEYS)
SECTIONS_WITH_NODES = ("non_native", "fusible", "builtin")
SECTIONS = (*SECTIONS_WITH_NODES, "boxed", "other")
BANNER = "// Generated from ops/braid_native_functions.yaml by scripts/generate_nodes.py.\n"

# How a meta function takes each schema type from an IValue.
UNBOX = {
    "Tensor": "{}.toTensor()",
    "Tensor?": "{}.toOptional<at::Tensor>()",
    "Tensor[]": "{}.toTensorVector()",
    "Tensor?[]": "{}.toOptionalTensorList()",
    "Scalar": "{}.toScalar()",
    "Scalar?": "{}.toOptional<at::Scalar>()",
    "ScalarType": "{}.toScalarType()",
    "ScalarType?": "{}.toOptional<at::ScalarType>()",
    "int": "{}.toInt()",
    "int?": "{}.toOptional<int64_t>()",
    "int[]": "{}.toDimVector()",
    "float?": "{}.toOptional<double>()",
    "bool": "{}.toBool()",
    "bool?": "{}.toOptional<bool>()",
    "str": "{}.toStringView()",
    "str?": "{}.toOptional<std::string_view>()",
}


class DeclarationError(Exception):
    """A mistake in the YAML file."""


@dataclass(frozen=True)
class AtenOp:
    schema: FunctionSchema
    fields: dict[str, Any]

    @property
    def is_structured(self) -> bool:
        return "structured_delegate" in self.fields


@dataclass(frozen=True)
class Entry:
    functional: AtenOp
    in_place: AtenOp | None
    foreach: list[str]
    shape: str
    can_probe: bool
    is_fusible: bool
    takes_channels_last: bool
    roles: list[str]


@functools.cache
def aten_declarations() -> dict[str, dict[str, Any]]:
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    return {fields["func"].split("(")[0]: fields for fields in yaml.load(path.read_text(), yaml.CSafeLoader)}


@functools.cache
def rule_names(header: str, kind: str) -> list[str]:
    lines = re.findall(rf"^{kind} (.+);$", (OPS / header).read_text(), re.MULTILINE)
    return [name for line in lines for name in line.split(", ")]


def in_place_name(name: str) -> str:
    base, dot, overload = name.partition(".")
    return f"{base}_{dot}{overload}"


def find_aten_op(name: object) -> AtenOp:
    fields = aten_declarations().get(str(name))
    if fields is not None:
        return AtenOp(FunctionSchema.parse(fields["func"]), fields)
    in_place = aten_declarations().get(in_place_name(str(name)), {})
    if name not in in_place.get("autogen", "").split(", "):
        raise DeclarationError(f"ATen has no overload named '{name}'")
    derived = FunctionSchema.parse(in_place["func"]).signature()
    return AtenOp(derived.with_name(OperatorName.parse(str(name))), {})


def class_name(schema: FunctionSchema) -> str:
    name = str(schema.name)
    if name.startswith("_") and name[1:] in aten_declarations():
        name = f"internal{name}"  # as _convolution, beside convolution
    return "".join(word[:1].upper() + word[1:] for word in name.replace(".", "_").split("_"))


def arguments_of(schema: FunctionSchema) -> list[Argument]:
    return list(schema.schema_order_arguments())


def unboxed_type(argument: Argument) -> str:
    """Its key in UNBOX. A meta function takes sizes as plain integers, and lists of any length."""
    return re.sub(r"\[\d+\]", "[]", str(argument.type).replace("SymInt", "int"))


def default_role(argument: Argument) -> str:
    kind = argument.type.elem if isinstance(argument.type, OptionalType) else argument.type
    if kind not in (BaseType(BaseTy.Scalar), BaseType(BaseTy.float)):
        return "Attribute"
    return "Alpha" if argument.default == "1" else "Operand"


def require_among(what: str, value: object, choices: tuple[str, ...] | list[str]) -> None:
    if value not in choices:
        raise DeclarationError(f"unknown {what} '{value}'; valid: {', '.join(choices)}")


def parse_entry(fields: dict[str, Any], is_fusible: bool) -> Entry:
    for key in fields:
        require_among("key", key, KEYS)
    functional = find_aten_op(fields.get("op"))
    arguments = arguments_of(functional.schema)
    names = [argument.name for argument in arguments]
    if any(argument.annotation for argument in arguments):
        raise DeclarationError("'op' must name a functional overload, not a view or an in-place op")
    in_place = find_aten_op(fields["in_place"]) if "in_place" in fields else None
    if in_place and [argument.name for argument in arguments_of(in_place.schema)] != names:
        raise DeclarationError(f"'{in_place.schema.name}' has other arguments")
    shape = fields.get("shape", "meta")
    require_among("shape", shape, ("meta", "learned", *rule_names("shape_rules.h", "Rule")))
    if shape == "meta" and not (functional.is_structured and all(unboxed_type(a) in UNBOX for a in arguments)):
        raise DeclarationError("it has no meta function that Braid can call, so it needs a 'shape'")
    roles = fields.get("roles", {})
    for name, role in roles.items():
        require_among("argument", name, names)
        require_among("role", role, ROLES)
    can_probe = fields.get("probe", True)
    if can_probe and ("Size" in roles.values() or "Setting" in roles.values()):
        raise DeclarationError(
            "its sizes and settings would not fit a probe's tiny tensors, so it needs 'probe: false'"
        )
    for name in fields.get("foreach", []):
        find_aten_op(f"_foreach_{name}")
    return Entry(
        functional,
        in_place,
        fields.get("foreach", []),
        shape,
        can_probe,
        is_fusible,
        fields.get("channels_last", False),
        [roles.get(argument.name, default_role(argument)) for argument in arguments],
    )


def parse_non_native(fields: dict[str, Any]) -> FunctionSchema:
    for key in fields:
        require_among("key", key, ("func",))
    try:
        schema = FunctionSchema.parse(fields["func"])
    except (AssertionError, RuntimeError, ValueError, KeyError) as error:
        raise DeclarationError(f"the schema does not parse: {error}") from error
    if len(schema.returns) != 1:
        raise DeclarationError("a non-native node has one result")
    return schema


def parse_file(text: str) -> tuple[list[FunctionSchema], list[Entry]]:
    document = yaml.safe_load(text)
    if not isinstance(document, dict):
        raise DeclarationError(f"expected the sections {', '.join(SECTIONS)}")
    non_native: list[FunctionSchema] = []
    entries: list[Entry] = []
    classes: set[str] = set()
    for section, rows in document.items():
        require_among("section", section, SECTIONS)
        for fields in rows if rows and section in SECTIONS_WITH_NODES else []:
            label = fields.get("op", fields.get("func", fields)) if isinstance(fields, dict) else fields
            try:
                if not isinstance(fields, dict):
                    raise DeclarationError("expected a mapping")
                if section == "non_native":
                    non_native.append(schema := parse_non_native(fields))
                else:
                    entries.append(parse_entry(fields, section == "fusible"))
                    schema = entries[-1].functional.schema
                if class_name(schema) in classes:
                    raise DeclarationError("it is declared twice")
                classes.add(class_name(schema))
            except DeclarationError as error:
                raise DeclarationError(f"{section} entry '{label}': {error}") from error
    return non_native, entries


def forms_of(entry: Entry) -> list[tuple[str, AtenOp]]:
    return [("functional", entry.functional)] + ([("in_place", entry.in_place)] if entry.in_place else [])


LOWER = "Lower(GraphBuilder& builder, Operands operand) const"

# How a node holds an attribute of each schema type.
ATTRIBUTE_TYPES = {
    BaseTy.int: "int64_t",
    BaseTy.SymInt: "int64_t",
    BaseTy.float: "double",
    BaseTy.bool: "bool",
    BaseTy.str: "std::string",
    BaseTy.Scalar: "c10::Scalar",
    BaseTy.ScalarType: "c10::ScalarType",
    BaseTy.Layout: "c10::Layout",
    BaseTy.Device: "c10::Device",
    BaseTy.MemoryFormat: "c10::MemoryFormat",
}


def attribute_type(kind: Type) -> str:
    if isinstance(kind, OptionalType):
        return f"std::optional<{attribute_type(kind.elem)}>"
    if isinstance(kind, ListType):
        return f"std::vector<{attribute_type(kind.elem)}>"
    if not isinstance(kind, BaseType) or kind.name not in ATTRIBUTE_TYPES:
        raise DeclarationError(f"no node can hold an attribute of type '{kind}'")
    return ATTRIBUTE_TYPES[kind.name]


def attributes_of(entry: Entry) -> list[Argument]:
    """The arguments that are part of the node, and so the same in every run of a plan."""
    arguments = zip(arguments_of(entry.functional.schema), entry.roles, strict=True)
    pinned = [argument for argument, role in arguments if role == "Attribute"]
    return [a for a in pinned if not a.type.is_tensor_like() and not a.type.is_generator_like()]


def non_native_signature(schema: FunctionSchema) -> str:
    parameters = ["GraphBuilder& builder"]
    for argument in arguments_of(schema):
        kind = "GraphBuilder::Value" if argument.type.is_tensor_like() else f"const {attribute_type(argument.type)}&"
        parameters.append(f"{kind} {argument.name}")
    return f"GraphBuilder::Value {schema.name}({', '.join(parameters)})"


def define_non_native(schema: FunctionSchema) -> str:
    inputs = ", ".join(a.name for a in arguments_of(schema) if a.type.is_tensor_like())
    attributes = ", ".join(f'{{"{a.name}", {a.name}}}' for a in arguments_of(schema) if not a.type.is_tensor_like())
    call = f'builder.non_native("{schema.name}", {{{inputs}}}, {{{attributes}}})'
    return f"\n{non_native_signature(schema)} {{\n  return {call};\n}}\n"


def declare_node(entry: Entry) -> str:
    name = class_name(entry.functional.schema)
    members = [f"explicit {name}(NodeParts parts);"]
    members += [f"static const Operator& {form}();" for form, _ in forms_of(entry)]
    members += [f"Values {LOWER} override;"]
    members += [f"const {attribute_type(a.type)} {a.name};" for a in attributes_of(entry)]
    body = "".join(f"  {member}\n" for member in members)
    return f"\nclass {name} final : public Node {{\n public:\n{body}}};\n"


def write_header(non_native: list[FunctionSchema], entries: list[Entry]) -> str:
    body = "".join(f"\n{non_native_signature(schema)};\n" for schema in non_native)
    body += "".join(declare_node(entry) for entry in entries)
    return f'{BANNER}#pragma once\n\n#include "ops/operator.h"\n\nnamespace braid::nodes {{\n{body}\n}}\n'


def shape_rule(entry: Entry) -> str:
    if entry.shape != "meta":
        return "nullptr" if entry.shape == "learned" else f"shape::{entry.shape}"
    schema = entry.functional.schema
    values = ", ".join(UNBOX[unboxed_type(a)].format(f"a[{i}]") for i, a in enumerate(arguments_of(schema)))
    call = f"at::meta::{schema.name.name}({values})"
    return f"[](const c10::FunctionSchema&, shape::Arguments a) {{ return shape::layouts_of({call}); }}"


def define_node(entry: Entry) -> str:
    schema = entry.functional.schema
    name = class_name(schema)
    roles = ", ".join(f"Role::{role}" for role in entry.roles)
    text = ""
    for form, op in forms_of(entry):
        facts = entry.can_probe, entry.is_fusible, form == "in_place", entry.takes_channels_last
        flags = ", ".join(str(flag).lower() for flag in facts)
        text += (
            f"\nconst Operator& {name}::{form}() {{\n"
            f'  static const Operator& op = declare("aten::{op.schema.name.name}", "{op.schema.name.overload_name}", '
            f"make_node<{name}>, {shape_rule(entry)}, {flags}, {{{roles}}});\n  return op;\n}}\n"
        )
    attributes = attributes_of(entry)
    initializers = "".join(f', {a.name}(unbox<{attribute_type(a.type)}>(attribute("{a.name}")))' for a in attributes)
    text += f"\n{name}::{name}(NodeParts parts) : Node(std::move(parts)){initializers} {{}}\n"
    values = ", ".join(
        f"constant(builder, {a.name})" if a in attributes else f"operand({i})"
        for i, a in enumerate(arguments_of(schema))
    )
    return f"{text}\nNode::Values {name}::{LOWER} {{\n  return lower(builder, functional(), {{{values}}});\n}}\n"


# Out of line, which keeps the generated file quick to compile.
NODE_HELPERS = """
namespace {

C10_NOINLINE const Operator& declare(const char* name, const char* overload, std::unique_ptr<Node> (*make)(NodeParts),
                                     ShapeRule rule, bool can_probe, bool is_fusible, bool is_in_place,
                                     bool takes_channels_last, std::initializer_list<Role> roles) {
  return *new Operator(name, overload, {make, rule, can_probe, is_fusible, is_in_place, takes_channels_last, roles});
}

template <class T>
C10_NOINLINE T unbox(const c10::IValue& attribute) {
  return attribute.to<T>();
}

template <class T>
C10_NOINLINE GraphBuilder::Value constant(GraphBuilder& builder, const T& attribute) {
  return builder.constant(attribute);
}

C10_NOINLINE Node::Values lower(GraphBuilder& builder, const Operator& op,
                                std::initializer_list<GraphBuilder::Value> arguments) {
  return builder.builtin(op.schema(), arguments);
}

}
"""


def write_nodes(non_native: list[FunctionSchema], entries: list[Entry]) -> str:
    structured = sorted({str(e.functional.schema.name.name) for e in entries if e.shape == "meta"})
    text = BANNER + '#include "ops/generated_nodes.h"\n\n#include <ATen/core/Tensor.h>\n'
    text += "".join(f"#include <ATen/ops/{name}_meta_dispatch.h>\n" for name in structured)
    text += '\n#include "ops/shape_rules.h"\n\nnamespace braid::nodes {\n' + NODE_HELPERS
    text += "".join(define_non_native(schema) for schema in non_native)
    return text + "".join(define_node(entry) for entry in entries) + "\n}\n"


def write_kernels(entries: list[Entry]) -> str:
    kernels, registrations = "", ""
    for entry in entries:
        for form, op in forms_of(entry):
            operator = f"nodes::{class_name(entry.functional.schema)}::{form}()"
            kernel = f"{class_name(entry.functional.schema)}_{form}"
            with local.parametrize(
                use_const_ref_for_mutable_tensors=op.fields.get("use_const_ref_for_mutable_tensors", False),
                use_ilistref_for_tensor_lists=op.is_structured,
            ):
                signature = DispatcherSignature.from_schema(op.schema)
                values = ", ".join(argument.name for argument in signature.arguments())
                call = f"record_call<{signature.returns_type().cpp_type()}>({operator}, {values})"
                kernels += f"{signature.defn(kernel)} {{ return {call}; }}\n"
            registrations += f'  if (is_kernel_op("{op.schema.name}")) aten.impl("{op.schema.name}", &{kernel});\n'
            for name in entry.foreach:
                overload = f"_foreach_{in_place_name(name) if form == 'in_place' else name}"
                registrations += f'  register_foreach(aten, "{overload}", {operator});\n'
    fusible = "".join(
        f'      {{"aten::{e.functional.schema.name.name}", &nodes::{class_name(e.functional.schema)}::functional}},\n'
        for e in entries
        if e.is_fusible
    )
    return (
        f'{BANNER}#include "ops/generated_nodes.h"\n#include "register/aten/out_forms.h"\n'
        '#include "register/aten/record_call.h"\n'
        '#include "register/registrations.h"\n\n'
        f"namespace braid {{\nnamespace {{\n\n{kernels}\n}}\n\n"
        f"void register_declared_ops(torch::Library& aten) {{\n{registrations}}}\n\n"
        f"c10::ArrayRef<FusibleOp> fusible_ops() {{\n  static constexpr FusibleOp kOps[] = {{\n{fusible}  }};\n"
        "  return kOps;\n}\n\n}\n"
    )


def write_if_changed(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("declarations", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    try:
        non_native, entries = parse_file(options.declarations.read_text())
    except (DeclarationError, yaml.YAMLError, OSError) as error:
        sys.exit(f"{options.declarations}: {error}")
    files = {
        "ops/generated_nodes.h": write_header(non_native, entries),
        "ops/generated_nodes.cpp": write_nodes(non_native, entries),
        "register/generated_kernels.cpp": write_kernels(entries),
    }
    for name, text in files.items():
        write_if_changed(options.output / name, text)


if __name__ == "__main__":
    main()
