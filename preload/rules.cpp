// What /etc/secheap says of this program. Any program on the machine may ask, inside any sandbox that it has
// inherited, so this makes only the system calls that the loader has just made.
#include <sys/mman.h>

#include <climits>

#include "base/bits.h"
#include "config/rule_match.h"
#include "os/linux/policy_files.h"
#include "preload/parts.h"
#include "preload/process.h"

namespace secheap::preload {
namespace {

// On the stack, if that is enough. The file is copied, since a mapping of it would fault if it were cut
// short.
class Buffer {
 public:
  explicit Buffer(size_t size) : size_(size) {
    if (size <= sizeof small_) return;
    const long pages = os::system_call(SYS_mmap, nullptr, size, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    data_ = pages < 0 ? nullptr : pointer_to(static_cast<uintptr_t>(pages));
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (data_ != small_ && data_ != nullptr) os::system_call(SYS_munmap, data_, size_);
  }

  [[nodiscard]] char* data() const { return data_; }

 private:
  char small_[8 * kKiB];
  char* data_ = small_;
  size_t size_;
};

bool apply(std::string_view rules, TextWriter& settings) {
  Text<PATH_MAX> path;
  write_own_path(path);
  if (path.size() == 0) return false;
  const RuleMatch match = match_rule(rules, path.view());
  if (match.verdict != RuleVerdict::kProtected || os::is_switched_off()) return false;
  // Whatever its name, the first process is init.
  if (match.has_star && own_pid() == 1) return false;
  write_rule_options(settings, match);
  return true;
}

SECHEAP_NOINLINE bool apply_utf16(std::string_view rules, TextWriter& settings) {
  const Buffer buffer(3 * rules.size());
  if (buffer.data() == nullptr) return false;
  TextWriter ascii(buffer.data(), 3 * rules.size());
  write_utf16_as_ascii(ascii, rules);
  return apply(ascii.view(), settings);
}

}  // namespace

bool find_own_rule(TextWriter& settings) {
  size_t size = 0;
  const os::File file = os::open_rule_file(size);
  if (!file.is_open() || size > kMaxRuleFileBytes) return false;
  const Buffer buffer(size);
  if (buffer.data() == nullptr ||
      os::system_call(SYS_read, file.descriptor(), buffer.data(), size) != static_cast<long>(size))
    return false;
  const std::string_view rules(buffer.data(), size);
  return is_utf16(rules) ? apply_utf16(rules, settings) : apply(rules, settings);
}

}  // namespace secheap::preload
