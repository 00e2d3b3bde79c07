"""The build-time generator writes nodes from the YAML file, and names the entry that is wrong."""

import importlib.util
import sys
from pathlib import Path

import pytest

spec = importlib.util.spec_from_file_location("generate_nodes", Path(__file__).parents[2] / "scripts/generate_nodes.py")
generator = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(generator)


def test_lower_passes_positional_and_keyword_arguments():
    text = generator.write_nodes(*generator.parse_file("fusible: [{op: add.Tensor, in_place: add_.Tensor}]"))
    assert '{arguments[0], arguments[1]}, {{"alpha", arguments[2]}}' in text
    assert "at::meta::add(a[0].toTensor(), a[1].toTensor(), a[2].toScalar())" in text
    assert "Role::Attribute, Role::Attribute, Role::Alpha" in text


def test_non_native_entries_become_nodes():
    declarations = generator.parse_file("non_native: [{func: 'shift(Tensor value, int? by) -> Tensor'}]")
    assert "class Shift final : public Node" in generator.write_header(*declarations)
    assert 'builder.non_native("shift", {arguments[0], arguments[1]})' in generator.write_nodes(*declarations)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fusible: [{op: addd.Tensor}]", "'addd.Tensor': ATen has no overload"),
        ("fusible: [{op: add_.Tensor}]", "'add_.Tensor': 'op' must name a functional overload"),
        ("fusible: [{op: neg, in_place: add_.Tensor}]", "'neg': 'add_.Tensor' has other arguments"),
        ("fusible: [{op: neg, shap: meta}]", "'neg': unknown key 'shap'"),
        ("fusible: [{op: neg, shape: round}]", "'neg': unknown shape 'round'"),
        ("fusible: [{op: relu}]", "'relu': it has no meta function"),
        ("fusible: [{op: neg, roles: {other: Alpha}}]", "'neg': unknown argument 'other'"),
        ("fusible: [{op: neg}, {op: neg}]", "'neg': it is declared twice"),
        ("builtin: [{op: topk, roles: {k: Size}}]", "'topk': .* needs 'probe: false'"),
        ("fusible: [neg]", "'neg': expected a mapping"),
        ("non_native: [{func: 'shift(Tensr x) -> Tensor'}]", "'shift.*': the schema does not parse"),
        ("native: []", "unknown section 'native'"),
    ],
)
def test_a_bad_entry_is_named(text, message):
    with pytest.raises(generator.DeclarationError, match=message):
        generator.parse_file(text)
