#include "lowering/stats.h"

namespace braid {

Stats& stats() {
  static Stats instance;
  return instance;
}

}  // namespace braid
