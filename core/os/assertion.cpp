#include "os/assertion.h"

#include "base/text.h"
#include "os/output.h"
#include "os/system.h"

namespace secheap::os {

void fail_assertion(const char* condition, const char* file, int line) {
  Text<512> message;
  (message << "secheap: internal error: " << file << ':').decimal(static_cast<unsigned>(line));
  message << ": " << condition << '\n';
  write_error(message.view());
  terminate();
}

}  // namespace secheap::os
