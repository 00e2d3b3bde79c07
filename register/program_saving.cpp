// Apart from archive_ops.cpp: the public Program has to come after lowering's Program in this folder's one unit.

#include "backend/archive.h"
#include "include/braid/program.h"

namespace braid {

void v1::Program::save(const std::string& path) const {
  save_archive(captured_->recording(), plain_forward(captured_->recording()), {}, path);
}

}  // namespace braid
