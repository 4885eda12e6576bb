#include "preload/children.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "config/active.h"
#include "config/children.h"
#include "heap/front/parts.h"
#include "os/identity.h"
#include "os/linux/syscall.h"
#include "os/linux/system.h"
#include "preload/environment.h"
#include "preload/mode.h"
#include "preload/next.h"
#include "report/hash.h"
#include "report/status.h"

namespace secheap::preload {
namespace {

struct Legacy {
  bool is_preloaded;
  bool has_options;
};
constinit Legacy legacy{};
constinit std::atomic<uint64_t> last_told{0};

bool preloads_library(char* const* environment) {
  return variable_in(environment, "LD_PRELOAD=").find("libsecheap") != std::string_view::npos;
}

// Callers try each folder of PATH in turn.
bool is_missing(const char* path) {
  struct stat status = {};
  return path[0] == '/' && os::system_call(SYS_newfstatat, AT_FDCWD, path, &status, 0) != 0;
}

SECHEAP_COLD void tell_of_loss(const char* path, std::string_view cause) {
  Text<os::kPathCapacity> own_image;
  os::write_image_path(own_image);
  if (!protects_child(active_options(), path, own_image.view() == path, false) || is_missing(path)) return;
  Hash hash;
  hash.add(path);
  if (last_told.exchange(hash.value()) != hash.value())
    publish_refusal(os::process_id(), path, Reason::kBlocked, active_options(), cause);
}

void before_start(const char* path, char* const* environment) {
  if (!legacy.is_preloaded || path == nullptr) return;
  if (!preloads_library(environment)) {
    tell_of_loss(path, "protection ends here: it is started with an environment that lacks LD_PRELOAD");
  } else if (legacy.has_options && variable_in(environment, "SECHEAP_OPTIONS=").data() == nullptr) {
    tell_of_loss(path, "its settings end here: it is started with an environment that lacks SECHEAP_OPTIONS");
  }
}

// A sweep's signal that is still pending at an exec would kill the new program. The child of a vfork gets
// none.
template <Next kFunction, class Call>
auto start(Call call) {
  constexpr bool kReplacesProcess = kFunction >= Next::k_execve && kFunction <= Next::k_execveat;
  const bool is_exposed = kReplacesProcess && active_options().pointer_sweep != 0 && !os::is_only_thread() &&
                          os::process_id() == os::noted_process_id();
  const heap::ThreadCache* cache = heap::own_cache();
  // A signal handler may have interrupted this thread's own sweep.
  return is_exposed && (cache == nullptr || !cache->is_busy())
             ? heap::process_heap.sweeper.between_pauses(call)
             : call();
}

// Gives `start` the arguments of an execl form as an array, and what follows their null.
template <class Start>
int with_arguments(const char* first, va_list more, Start start) {
  va_list counted;
  va_copy(counted, more);
  size_t count = 1;
  for (const char* word = first; word != nullptr; word = va_arg(counted, const char*)) ++count;
  va_end(counted);
  auto** words = static_cast<char**>(__builtin_alloca(count * sizeof(char*)));
  words[0] = const_cast<char*>(first);
  for (size_t i = 1; i < count; ++i) words[i] = va_arg(more, char*);
  return start(words);
}

}  // namespace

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

void watch_children() {
  legacy = {getauxval(AT_SECURE) == 0 && preloads_library(environ), !variable("SECHEAP_OPTIONS=").empty()};
}

#define SECHEAP_START(Result, name, parameters, path, environment, ...)            \
  SECHEAP_EXPORT Result name parameters {                                          \
    before_start(path, environment);                                               \
    return start<Next::k_##name>([&] { return SECHEAP_NEXT(name)(__VA_ARGS__); }); \
  }

using Words = char* const*;
using Actions = const posix_spawn_file_actions_t*;
using Attributes = const posix_spawnattr_t*;

// clang-format off
SECHEAP_START(int, execve, (const char* path, Words words, Words variables) noexcept, path, variables, path, words, variables)
SECHEAP_START(int, execvpe, (const char* path, Words words, Words variables) noexcept, path, variables, path, words, variables)
SECHEAP_START(int, execv, (const char* path, Words words) noexcept, path, environ, path, words)
SECHEAP_START(int, execvp, (const char* path, Words words) noexcept, path, environ, path, words)
SECHEAP_START(int, fexecve, (int file, Words words, Words variables) noexcept, words[0], variables, file, words, variables)
SECHEAP_START(int, execveat, (int folder, const char* path, Words words, Words variables, int flags) noexcept, *path != 0 ? path : words[0], variables, folder, path, words, variables, flags)
SECHEAP_START(int, posix_spawn, (pid_t* child, const char* path, Actions actions, Attributes attributes, Words words, Words variables), path, variables, child, path, actions, attributes, words, variables)
SECHEAP_START(int, posix_spawnp, (pid_t* child, const char* path, Actions actions, Attributes attributes, Words words, Words variables), path, variables, child, path, actions, attributes, words, variables)
SECHEAP_START(int, system, (const char* command), "/bin/sh", environ, command)
SECHEAP_START(FILE*, popen, (const char* command, const char* mode), "/bin/sh", environ, command, mode)
// clang-format on

#define SECHEAP_START_BY_LIST(name, call)                                              \
  SECHEAP_EXPORT int name(const char* path, const char* first, ...) noexcept {         \
    va_list more;                                                                      \
    va_start(more, first);                                                             \
    const int result = with_arguments(first, more, [&](Words words) { return call; }); \
    va_end(more);                                                                      \
    return result;                                                                     \
  }

SECHEAP_START_BY_LIST(execl, execv(path, words))
SECHEAP_START_BY_LIST(execlp, execvp(path, words))
SECHEAP_START_BY_LIST(execle, execve(path, words, va_arg(more, Words)))

}  // namespace secheap::preload
