#include "backend/explain/python_stack.h"

#include <c10/util/ScopeExit.h>
#include <dlfcn.h>
#include <sys/types.h>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>

namespace braid {
namespace {

/// A function of the interpreter, which the library does not link to.
template <class Function>
struct PythonFunction {
  PythonFunction(const char* name)  // NOLINT(google-explicit-constructor)
      : call(reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name))) {}
  Function* call;
};

/// As they are used here, none of these runs bytecode, which could receive the user's KeyboardInterrupt where it cannot
/// be raised.
struct PythonApi {
  PythonFunction<int()> is_initialized = "Py_IsInitialized";
  PythonFunction<void*()> this_thread = "PyGILState_GetThisThreadState";
  PythonFunction<int()> take_gil = "PyGILState_Ensure";
  PythonFunction<void(int)> release_gil = "PyGILState_Release";
  PythonFunction<void*(void*)> top_frame = "PyThreadState_GetFrame";
  PythonFunction<void*(void*)> outer_frame = "PyFrame_GetBack";
  PythonFunction<void*(void*)> code = "PyFrame_GetCode";
  PythonFunction<int(void*)> line_number = "PyFrame_GetLineNumber";
  PythonFunction<void*(void*, const char*)> attribute = "PyObject_GetAttrString";
  PythonFunction<void*(void*, const char*)> item = "PyMapping_GetItemString";
  PythonFunction<void*(void*, void*)> instance_dict = "PyObject_GenericGetDict";
  PythonFunction<int(void*, ssize_t*, void**, void**)> next_in_dict = "PyDict_Next";
  PythonFunction<void*(void*)> type = "PyObject_Type";
  PythonFunction<void*(void*, void*)> weak_reference = "PyWeakref_NewRef";
  PythonFunction<void*(void*, const char*, const char*)> encode = "PyUnicode_AsEncodedString";
  PythonFunction<const char*(void*)> characters = "PyBytes_AsString";
  PythonFunction<void()> clear_error = "PyErr_Clear";
  PythonFunction<void(void*)> drop = "Py_DecRef";
};

const PythonApi& python() {
  static const PythonApi api;
  return api;
}

/// Null on a thread that Python does not know.
void* python_thread() {
  const bool is_running = python().is_initialized.call != nullptr && python().is_initialized.call() != 0;
  return is_running ? python().this_thread.call() : nullptr;
}

auto hold_gil() {
  return c10::make_scope_exit([state = python().take_gil.call()] { python().release_gil.call(state); });
}

struct DropReference {
  void operator()(void* object) const { python().drop.call(object); }
};
using PythonObject = std::unique_ptr<void, DropReference>;

/// Takes a new reference. If that is null, the error which may come with it is dropped.
PythonObject own(void* object) {
  if (object == nullptr) python().clear_error.call();
  return PythonObject(object);
}

/// A file name need not be valid Unicode.
std::string text_of(void* string) {
  const PythonObject bytes = own(python().encode.call(string, "utf-8", "backslashreplace"));
  return bytes ? python().characters.call(bytes.get()) : "";
}

std::string text_attribute(void* object, const char* name) {
  const PythonObject value = own(python().attribute.call(object, name));
  return value ? text_of(value.get()) : "";
}

size_t longest_prefix(const std::string& file, const std::vector<std::string>& prefixes) {
  size_t longest = 0;
  for (const std::string& prefix : prefixes) {
    if (file.starts_with(prefix)) longest = std::max(longest, prefix.size());
  }
  return longest;
}

/// The dotted name of a module within another, if it is there.
std::optional<std::string> name_within(void* parent, void* module, std::set<void*>& visited) {
  if (!visited.insert(parent).second) return std::nullopt;
  const PythonObject attributes = own(python().instance_dict.call(parent, nullptr));
  const PythonObject children = attributes ? own(python().item.call(attributes.get(), "_modules")) : nullptr;
  void *name = nullptr, *child = nullptr;
  for (ssize_t place = 0; children && python().next_in_dict.call(children.get(), &place, &name, &child) != 0;) {
    if (child == module) return text_of(name);
    if (const std::optional<std::string> inner = name_within(child, module, visited))
      return text_of(name) + '.' + *inner;
  }
  return std::nullopt;
}

/// `modules` are running, outermost first.
ModuleCall describe_last(std::span<const PythonObject> modules) {
  void* module = modules.back().get();
  ModuleCall call{.name = "", .class_name = text_attribute(own(python().type.call(module)).get(), "__name__")};
  for (const PythonObject& outer : modules.first(modules.size() - 1)) {
    std::set<void*> visited;
    call.name = name_within(outer.get(), module, visited).value_or("");
    if (!call.name.empty()) break;
  }
  return call;
}

/// What a code object means for an origin.
struct CodeFacts {
  enum class Owner : uint8_t { User, Library, Internal };
  const std::string* file;
  Owner owner;
  bool calls_module, starts_backward;
};

/// What has been read from Python objects, under the GIL. An object is known by its weak reference: Python gives the
/// same one for as long as it is held, and unlike an address it never passes to another object.
class KnownObjects {
 public:
  void start_again(CodeFolders folders) {
    folders_ = std::move(folders);
    forget();
  }

  CodeFacts facts_of(void* code) {
    PythonObject key = own(python().weak_reference.call(code, nullptr));
    if (const auto known = codes_.find(key.get()); known != codes_.end()) return known->second;
    const CodeFacts facts = read_facts(code);
    if (keys_.size() >= kMostObjects) forget();
    codes_.emplace(key.get(), facts);
    keys_.push_back(std::move(key));
    return facts;
  }

  /// `modules` are running, outermost first.
  const std::vector<ModuleCall>* calls_of(std::span<const PythonObject> modules) {
    std::vector<PythonObject> references;
    std::vector<void*> key;
    for (const PythonObject& module : modules)
      key.push_back(references.emplace_back(own(python().weak_reference.call(module.get(), nullptr))).get());
    if (const auto known = module_calls_.find(key); known != module_calls_.end()) return known->second;
    std::vector<ModuleCall> calls;
    for (size_t count = 1; count <= modules.size(); ++count) calls.push_back(describe_last(modules.first(count)));
    if (keys_.size() >= kMostObjects) forget();
    std::ranges::move(references, std::back_inserter(keys_));
    return module_calls_[key] = &*interned_calls_.insert(std::move(calls)).first;
  }

 private:
  /// A program that makes modules or code at each step would otherwise pile up dead references.
  static constexpr size_t kMostObjects = 1 << 16;

  CodeFacts read_facts(void* code) {
    const std::string& file = *interned_files_.insert(text_attribute(code, "co_filename")).first;
    const size_t internal = longest_prefix(file, folders_.internal);
    const size_t library = longest_prefix(file, folders_.libraries);
    using enum CodeFacts::Owner;
    const CodeFacts::Owner outsider = library > 0 ? Library : User;
    return {
        .file = &file,
        .owner = internal > library ? Internal : outsider,
        .calls_module = file.ends_with("torch/nn/modules/module.py") && text_attribute(code, "co_name") == "_call_impl",
        .starts_backward = file.ends_with("torch/autograd/__init__.py")};
  }

  void forget() {
    codes_.clear();
    module_calls_.clear();
    keys_.clear();
  }

  CodeFolders folders_;
  std::vector<PythonObject> keys_;
  std::unordered_map<void*, CodeFacts> codes_;
  std::map<std::vector<void*>, const std::vector<ModuleCall>*> module_calls_;
  /// Origins point into these two, so they only grow.
  std::set<std::string> interned_files_;
  std::set<std::vector<ModuleCall>> interned_calls_;
};

KnownObjects& known_objects() {
  static auto& instance = *new KnownObjects;  // leaked: it would outlive the interpreter
  return instance;
}

struct PythonFrame {
  PythonObject object;
  CodeFacts code;
};

/// Innermost first.
std::vector<PythonFrame> frames_of(void* thread) {
  std::vector<PythonFrame> frames;
  for (void* frame = python().top_frame.call(thread); frame != nullptr; frame = python().outer_frame.call(frame))
    frames.push_back({own(frame), known_objects().facts_of(own(python().code.call(frame)).get())});
  return frames;
}

void find_lines(std::span<const PythonFrame> frames, Origin& origin) {
  for (const auto& [object, code] : frames) {
    const bool has_line = origin.line.file != nullptr, is_users = code.owner == CodeFacts::Owner::User;
    if (is_users || (!has_line && code.owner == CodeFacts::Owner::Library))
      (has_line ? origin.caller : origin.line) = {code.file, python().line_number.call(object.get())};
    if (is_users) return;
  }
}

/// Global forward hooks would give the same, but they turn off PyTorch's fast paths and invalidate compiled code.
const std::vector<ModuleCall>* find_modules(std::span<const PythonFrame> frames) {
  std::vector<PythonObject> modules;
  for (const auto& [object, code] : frames) {
    if (!code.calls_module) continue;
    const PythonObject locals = own(python().attribute.call(object.get(), "f_locals"));
    if (PythonObject self = locals ? own(python().item.call(locals.get(), "self")) : nullptr)
      modules.insert(modules.begin(), std::move(self));
  }
  return modules.empty() ? nullptr : known_objects().calls_of(modules);
}

}  // namespace

void set_code_folders(CodeFolders folders) {
  if (python_thread() == nullptr) return;
  const auto gil = hold_gil();
  known_objects().start_again(std::move(folders));
}

Origin read_python_stack(Frames wanted) {
  void* thread = python_thread();
  if (thread == nullptr) return {};
  const auto gil = hold_gil();
  const std::vector<PythonFrame> all = frames_of(thread);
  std::span frames(all);
  if (wanted != Frames::All) {
    const auto engine =
        std::find_if(all.rbegin(), all.rend(), [](const PythonFrame& frame) { return frame.code.starts_backward; });
    const auto inside = static_cast<size_t>(all.rend() - engine);
    frames = wanted == Frames::InsideBackward ? frames.first(inside) : frames.subspan(inside);
  }
  Origin origin;
  find_lines(frames, origin);
  origin.modules = find_modules(frames);
  return origin;
}

}  // namespace braid
