#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include "lowering/graph.h"

/// The TorchScript graph of a trace, and how to read it.
///
/// It is functional: every value is a tensor, or all that a storage holds at one moment. Where an op reads just what
/// another wrote, the two share an edge. `y = x[2:].exp(); y[0].neg_()` becomes, with `y` live:
///
///   %x      = braid::storage[buffer=0]()
///   %tail   = braid::strided_read[view=...](%x)
///   %y      = aten::exp[position=0, buffers=[1], views=...](%tail)
///   %first  = braid::strided_read[view=...](%y)
///   %negated = aten::neg[position=1, recorded="neg_", buffers=[1], views=...](%first)
///   %y.1    = braid::scatter_write[buffer=1](%y, %negated)
///   return (%y.1)
///
/// An op's attributes say where its results lie, so the graph fixes buffers as well as values. Passes must therefore
/// keep the ops in order, and may not let a value outlive a write to its buffer.
namespace braid {

namespace jit = torch::jit;

struct ScriptGraph {
  std::shared_ptr<jit::Graph> graph = std::make_shared<jit::Graph>();
  std::vector<Buffer> buffers;
  /// The `routine` attribute of a braid::library_call is an index into this, because TorchScript cannot print an
  /// attribute that is an object.
  std::vector<std::shared_ptr<const Routine>> routines;
};

/// The first seven are declared under `non_native` in ops/braid_native_functions.yaml.
namespace kinds {
inline c10::Symbol named(const char* name) { return c10::Symbol::fromQualString(std::string("braid::") + name); }
inline const c10::Symbol kStorage = named("storage"), kStridedRead = named("strided_read"),
                         kScatterWrite = named("scatter_write"), kWrittenBy = named("written_by"),
                         kScalarInput = named("scalar_input"), kGeneratorInput = named("generator_input"),
                         kAttributeInput = named("attribute_input"), kOpaque = named("opaque"),
                         kLibraryCall = named("library_call");
}  // namespace kinds

namespace attributes {
inline c10::Symbol named(const char* name) { return c10::Symbol::attr(name); }
/// Of ops: GraphBuilder::Facts, and what passes add.
inline const c10::Symbol kPosition = named("position"), kRecorded = named("recorded"), kPromoted = named("promoted"),
                         kInPlace = named("in_place"), kRandom = named("random"), kWritten = named("written"),
                         kBuffers = named("buffers"), kViews = named("views"), kAbsorbed = named("absorbed"),
                         kRoutine = named("routine");
/// Of the non-native nodes.
inline const c10::Symbol kBuffer = named("buffer"), kView = named("view"), kIndex = named("index"),
                         kDtype = named("dtype"), kForm = named("form"), kOp = named("op"),
                         kArgument = named("argument");
}  // namespace attributes

/// It stands for a recorded op, and is no view, write, list or number.
inline bool is_op(const jit::Node* node) { return node->hasAttribute(attributes::kPosition); }
/// As in "add.Tensor". Empty unless the node is a declared op.
std::string overload_of(const jit::Node* node);

/// The buffer in which a tensor or a storage lies.
int buffer_of(const jit::Value* value);
/// Of an op's result or a strided read.
View view_of(const jit::Value* tensor);

/// Records that `into` now does the work of `replaced`, and of all the ops that `replaced` had absorbed.
void absorb(jit::Node* into, const jit::Node* replaced);

Operation read_operation(const ScriptGraph& script, const jit::Node* op);

}  // namespace braid
