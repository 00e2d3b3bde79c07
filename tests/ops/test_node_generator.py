"""The build-time generator writes nodes from the YAML file, and names the entry that is wrong."""

import generate_facts
import generate_nodes as generator
import pytest


def test_lower_asks_for_every_argument_that_is_bound_at_each_run():
    text = generator.write_nodes(*generator.parse_file("fusible: [{op: add.Tensor, in_place: add_.Tensor}]"))
    assert "{operand(0), operand(1), operand(2)}" in text
    assert "at::meta::add(a[0].toTensor(), a[1].toTensor(), a[2].toScalar())" in text
    assert "Role::Attribute, Role::Attribute, Role::Alpha" in text


def test_a_node_holds_its_attributes_with_their_types():
    declarations = generator.parse_file("fusible: [{op: sum.dim_IntList, shape: reduction}]")
    header = generator.write_header(*declarations)
    assert "const std::optional<std::vector<int64_t>> dim;" in header
    assert "const bool keepdim;" in header
    assert "{operand(0), constant(builder, dim), constant(builder, keepdim)," in generator.write_nodes(*declarations)


def test_non_native_entries_become_functions_that_add_a_node():
    declarations = generator.parse_file("non_native: [{func: 'shift(Tensor value, int by) -> Tensor'}]")
    header = generator.write_header(*declarations)
    assert "shift(GraphBuilder& builder, GraphBuilder::Value value, const int64_t& by)" in header
    assert 'builder.non_native("shift", {value}, {{"by", by}})' in generator.write_nodes(*declarations)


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


def facts_from(text):
    return generate_facts.write_facts(generate_facts.parse_facts(text))


def test_the_forms_of_an_op_share_its_rules():
    table = facts_from("boxed: [{ops: [put_], checks: index_along_dim}, {ops: [put], range: selection}]")
    assert '{.name = "put", .checks = checks::index_along_dim, .range = ranges::selection}' in table


def test_a_trait_holds_only_for_the_names_in_its_row():
    table = facts_from("builtin: [{op: normal_functional, in_place: normal_, traits: [is_capturable]}]")
    assert '{.name = "normal_", .checks = checks::nothing, .is_capturable = true}' in table
    assert '{.name = "normal", .checks = checks::nothing}' in table


def test_a_family_gets_its_facts_and_no_promise_about_values():
    table = facts_from("other: [{ops: ['_sobol_*'], at_once: it is old}]")
    assert '{.name = "_sobol_engine_draw", .why_at_once = "it is old"}' in table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("boxed: [{ops: [take], checks: bounds}]", "'take': unknown checks 'bounds'"),
        ("boxed: [{ops: [take], traits: [is_quick]}]", "'take': unknown trait 'is_quick'"),
        ("boxed: [{ops: [take], computes: Sum}]", "'take': unknown computes 'Sum'"),
        ("builtin: [{op: mm, names: {left: mat1}}]", "'mm': unknown argument 'mat1'"),
        ("boxed: [{ops: [take], shape: meta}]", "'take': unknown key 'shape'"),
        (
            "boxed: [{ops: [put], range: sum}, {ops: [put_], range: zeros}]",
            "'put_': another row .* has the range 'sum'",
        ),
    ],
)
def test_a_bad_rule_is_named(text, message):
    with pytest.raises(generator.DeclarationError, match=message):
        generate_facts.parse_facts(text)
