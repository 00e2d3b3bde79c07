#include "backend/explain/explain_line.h"

#include <dlfcn.h>

#include <algorithm>
#include <memory>

namespace braid {
namespace {

/// A function of the interpreter, which the library does not link to.
template <class Function>
struct PythonFunction {
  PythonFunction(const char* name)  // NOLINT(google-explicit-constructor)
      : call(reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name))) {}
  Function* call;
};

/// None of these runs bytecode, which could receive the user's KeyboardInterrupt where it cannot be raised.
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
  PythonFunction<void*(void*, const char*, const char*)> encode = "PyUnicode_AsEncodedString";
  PythonFunction<const char*(void*)> characters = "PyBytes_AsString";
  PythonFunction<void(void*)> drop = "Py_DecRef";
};

size_t longest_prefix(const std::string& file, const std::vector<std::string>& prefixes) {
  size_t longest = 0;
  for (const std::string& prefix : prefixes) {
    if (file.starts_with(prefix)) longest = std::max(longest, prefix.size());
  }
  return longest;
}

}  // namespace

std::vector<SourceLine> python_stack() {
  static const PythonApi python;
  if (python.is_initialized.call == nullptr || python.is_initialized.call() == 0) return {};
  void* thread = python.this_thread.call();
  if (thread == nullptr) return {};
  using Object = std::unique_ptr<void, void (*)(void*)>;
  const auto own = [](void* object) { return Object(object, python.drop.call); };
  std::vector<SourceLine> stack;
  const int gil = python.take_gil.call();
  for (Object frame = own(python.top_frame.call(thread)); frame; frame = own(python.outer_frame.call(frame.get()))) {
    const Object name = own(python.attribute.call(own(python.code.call(frame.get())).get(), "co_filename"));
    // A file name need not be valid Unicode.
    const Object text = own(python.encode.call(name.get(), "utf-8", "backslashreplace"));
    if (text) stack.push_back({python.characters.call(text.get()), python.line_number.call(frame.get())});
  }
  python.release_gil.call(gil);
  return stack;
}

std::vector<SourceLine> callers_of_backward(std::vector<SourceLine> stack) {
  const auto engine = std::find_if(stack.rbegin(), stack.rend(), [](const SourceLine& frame) {
    return frame.file.ends_with("torch/autograd/__init__.py");
  });
  if (engine != stack.rend()) stack.erase(stack.begin(), engine.base());
  return stack;
}

UserLine find_user_line(const std::vector<SourceLine>& stack, const CodeFolders& folders) {
  UserLine found;
  for (const SourceLine& frame : stack) {
    const size_t internal = longest_prefix(frame.file, folders.internal);
    const size_t library = longest_prefix(frame.file, folders.libraries);
    if (internal > library) continue;
    if (library == 0) {
      (found.line.file.empty() ? found.line : found.caller) = frame;
      break;
    }
    if (found.line.file.empty()) found.line = frame;
  }
  return found;
}

}  // namespace braid
