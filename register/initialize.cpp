#include <unistd.h>

#include "backend/cpu/cpu_target.h"
#include "backend/cuda/cuda_target.h"
#include "backend/plan/planner.h"
#include "backend/record/recorder.h"
#include "backend/target/target.h"
#include "lowering/codegen/cpu/crew.h"
#include "register/registrations.h"

namespace braid {
namespace {

/// exit() destroys the main thread's thread-locals before any static, which is the last safe moment to stop Braid's own
/// threads.
struct ThreadStopper {
  ~ThreadStopper() {
    stop_crew();
    stop_planner();
  }
};

/// An error cannot leave an initializer, so a bad variable gives the CPU here, and is raised at first use.
Target& choose_target() {
#if BRAID_WITH_CUDA
  try {
    if (options().target == TargetKind::Cuda) return cuda_target();
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
  }
#endif
  return *new CpuTarget;  // leaked: tensors outlive static destructors
}

bool initialize() {
  use_target(choose_target());
  if (gettid() == getpid()) {
    thread_local const ThreadStopper stopper;
  } else {
    static const ThreadStopper stopper;
  }
  install_fork_handlers();
  register_device();
  torch::Library& aten = library_for("aten", c10::DispatchKey::PrivateUse1);
  register_storage_ops(aten);
  register_copy_ops(aten);
  register_composites();
  register_einsum();
  register_recurrent_ops();
  register_slice_gradient_ops(aten);
  register_overlap_add(aten);
  // Each of these two leaves alone the ops that were registered before it.
  register_declared_ops(aten);
  register_boxed_ops(aten);
  register_other_layouts();
  register_autocast();
  register_distributed();
  explain_cuda_backward();
  register_braid_ops();
  auto& own = *new torch::Library(torch::Library::FRAGMENT, "braid", std::nullopt, __FILE__, __LINE__);
  define_archive_ops(own);
  define_build_info_ops(own);
  define_cuda_backward_ops(own);
  define_dlpack_ops(own);
  define_explain_ops(own);
  define_export_ops(own);
  define_program_ops(own);
  hide_own_ops();  // after all of them are defined
  register_python_module();
  return true;
}

[[maybe_unused]] const bool initialized = initialize();

}  // namespace

torch::Library& library_for(const char* name_space, c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, name_space, key, __FILE__, __LINE__);
}

}  // namespace braid
