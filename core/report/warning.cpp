#include "report/warning.h"

#include "base/bits.h"
#include "base/text.h"
#include "os/output.h"

namespace secheap {

SECHEAP_NOINLINE void warn(std::string_view message) {
  char line[512];
  TextWriter out(line, sizeof line);
  write_printable(out << "secheap: warning: ", message);
  line[out.size()] = '\n';  // In place of the NUL, so that a cut line ends too.
  os::write_error({line, out.size() + 1});
}

}  // namespace secheap
