#include "preload/startup.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <cerrno>

#include "api/runtime.h"
#include "base/bits.h"
#include "config/children.h"
#include "config/parser.h"
#include "os/identity.h"
#include "os/system.h"
#include "preload/copies.h"
#include "preload/fork.h"
#include "preload/glibc_chunk.h"
#include "preload/operators.h"
#include "preload/signals.h"
#include "preload/system_heap.h"
#include "report/report.h"

extern "C" {
extern void* __libc_stack_end;
[[gnu::visibility("hidden")]] extern const char __ehdr_start[], __etext[];
}

namespace secheap::preload {
namespace {

constinit pthread_key_t thread_key = 0;
constinit bool has_thread_key = false;

// This library starts before libc, which would set `environ` to the same.
void find_environment() {
  if (environ != nullptr) return;
  auto* start = static_cast<long*>(__libc_stack_end);
  environ = reinterpret_cast<char**>(start + 1) + start[0] + 1;
}

// Not getenv, which a program may define itself. `prefix` ends in the equals sign.
std::string_view variable(std::string_view prefix) {
  if (getauxval(AT_SECURE) != 0) return {};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.size() >= prefix.size() && slice(text, 0, prefix.size()) == prefix)
      return slice(text, prefix.size(), text.size());
  }
  return {};
}

// Children inherit the library through the environment, so each applies `children` and `exclude` to itself.
// `secheap run` names the first process as "PID:IMAGE".
bool is_excluded(const Options& options) {
  if (options.children == Children::kAll && options.exclude[0] == '\0') return false;
  const std::string_view root = variable("SECHEAP_ROOT=");
  Text<16> own_prefix;
  own_prefix.decimal(os::process_id()) << ':';
  if (root.starts_with(own_prefix.view())) return false;

  Text<os::kPathCapacity> image;
  os::write_image_path(image);
  Options rules = options;
  if (root.empty()) rules.children = Children::kAll;
  const bool same_image = slice(root, root.find(':') + 1, root.size()) == image.view();
  // The name that it was started by may be a link's or a script's.
  const char* started_as = pointer_to(getauxval(AT_EXECFN));
  return !protects_child(rules, image.view(), same_image, false) ||
         (started_as != nullptr && !protects_child(rules, started_as, same_image, false));
}

void warn_of_option(void* /*context*/, std::string_view message) {
  Text<320> line;
  line << "SECHEAP_OPTIONS: " << message << "; the default is kept";
  warn(line.view());
}

void watch_thread() {
  if (has_thread_key) pthread_setspecific(thread_key, &thread_key);
}

// The library asks to be initialised first. Its fork handlers are then the innermost, and others' may
// allocate.
[[gnu::constructor]] void finish_start() {
  const int saved_errno = errno;
  const Mode current = mode();
  resolve_copies();
  resolve_system_heap();
  resolve_operators();
  has_thread_key = pthread_key_create(&thread_key, [](void* /*value*/) { runtime::end_thread(); }) == 0;
  start_fork_handlers();
  start_signals(current == Mode::kSecure);
  if (current == Mode::kExcluded || !is_ours("malloc")) runtime::mark_bypassed();
  errno = saved_errno;
}

[[gnu::destructor]] void finish_process() { runtime::end_process(); }

}  // namespace

void start_heap() {
  const int saved_errno = errno;
  find_environment();
  os::start();
  note_first_break();
  Options options{};
  parse_options(variable("SECHEAP_OPTIONS="), options, warn_of_option, nullptr);
  options.engine = Engine::kDetours;
  const bool excluded = is_excluded(options);
  if (excluded) {
    fall_back(options, Profile::kCompat);
    options.publish_status = 0;
  }
  runtime::start(options, options.profile, watch_thread);
  sealed_mode.value = options.heap == HeapChoice::kSecure ? Mode::kSecure : Mode::kSystem;
  if (excluded) sealed_mode.value = Mode::kExcluded;
  sealed_mode.seal();
  errno = saved_errno;
}

bool is_ours(const char* symbol) {
  const char* found = static_cast<const char*>(dlsym(RTLD_DEFAULT, symbol));
  if (found >= __ehdr_start && found < __etext) return true;
  // A program that is not position-independent and takes the function's address has a stub of that name.
  Dl_info place{};
  void* entry = nullptr;
  return dladdr1(found, &place, &entry, RTLD_DL_SYMENT) != 0 &&
         (entry == nullptr || static_cast<const Elf64_Sym*>(entry)->st_shndx == SHN_UNDEF);
}

}  // namespace secheap::preload
