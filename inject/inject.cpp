#include "inject/inject.h"

#include "inject/helper.h"
#include "inject/inspect.h"

namespace secheap::inject {
namespace {

// The threads of a dying process end a moment before it does.
constexpr DWORD kDyingMilliseconds = 250;

Obstacle check_and_do(const Job& job, const Path& own_file) {
  Bitness bitness{};
  if (const Obstacle found = find_bitness(job.process, bitness); found != Obstacle::kNone) return found;
  const Path dll = own_file.sibling(dll_name(bitness));
  Marks marks;
  if (const Obstacle found = check_dll(dll, bitness, marks); found != Obstacle::kNone) return found;
  if (const Obstacle found = check_policies(job.process, dll, marks); found != Obstacle::kNone) return found;

  // An import that fails to load kills its process. A failed attach harms nothing, so it can be tried.
  const bool is_new = job.first_thread != nullptr;
  const Access access = access_to(job.process, dll);
  if (access == Access::kDenied) return Obstacle::kUnreadableDll;
  if (access == Access::kUnknown && is_new) return Obstacle::kAccessDenied;

  if (bitness != kOwnBitness) return ask_helper(job, own_file.sibling(helper_name(bitness)));
  return is_new ? inject_at_start(job, dll) : attach(job, dll);
}

}  // namespace

Obstacle protect(const Job& job, const Path& own_file) {
  const Obstacle obstacle = check_and_do(job, own_file);
  if (obstacle == Obstacle::kNone || obstacle == Obstacle::kAlreadyLoaded) return obstacle;
  const DWORD patience = job.first_thread == nullptr ? kDyingMilliseconds : 0;
  return WaitForSingleObject(job.process, patience) == WAIT_OBJECT_0 ? Obstacle::kExited : obstacle;
}

}  // namespace secheap::inject
