#include "inject/child_process.h"

#include "config/options.h"
#include "config/parser.h"
#include "inject/inject.h"
#include "os/windows/handle.h"

namespace secheap::inject {
namespace {

constexpr DWORD kDiscardMilliseconds = 5000;

struct Workspace {
  Path own_image;
  Path image;
  char options[kMaxOptionsText];
};

class ChildProcess {
 public:
  ChildProcess(ProcessCreator& creator, PROCESS_INFORMATION& child, const Options& options, Workspace& space)
      : creator_(creator), child_(child), options_(options), space_(space) {
    space_.own_image = Path::of_process(GetCurrentProcess());
  }

  [[nodiscard]] DWORD last_error() const { return last_error_; }

  // An IFEO rule makes Windows create the stub. A sandbox would then confine the stub, and share its handles
  // with it, so the parent gets the real program. Only another program that we would not protect keeps its
  // rule.
  bool create_past_stub(DWORD flags) {
    if (!create(flags)) return false;
    if (!is_stub(space_.image.name()) || (flags & (DEBUG_PROCESS | DEBUG_ONLY_THIS_PROCESS)) != 0)
      return true;
    discard();
    if (create(flags | DEBUG_ONLY_THIS_PROCESS)) {
      if (DebugActiveProcessStop(child_.dwProcessId) && (is_wanted() || is_same_image())) return true;
      discard();
    }
    return create(flags);
  }

  void protect(const Path& own_file, std::string_view supervisors) {
    if (!is_wanted()) return;
    TextWriter text(space_.options, sizeof space_.options);
    write_options(text, options_);
    const Job job{.process = child_.hProcess,
                  .first_thread = child_.hThread,
                  .options = text.view(),
                  .supervisors = supervisors};
    const Error error = strips_imports() ? Error::kImportsRestored : inject::protect(job, own_file);
    if (error != Error::kNone) creator_.refused(child_.dwProcessId, Utf8Path(space_.image).view(), error);
  }

 private:
  bool create(DWORD flags) {
    const bool created = creator_.create(flags | CREATE_SUSPENDED, child_);
    last_error_ = GetLastError();
    if (created) space_.image = Path::of_process(child_.hProcess);
    return created;
  }

  // The child has run no instruction. The wait frees its place in a job that allows one process.
  void discard() {
    const Handle process(child_.hProcess);
    const Handle thread(child_.hThread);
    TerminateProcess(process.get(), 0);
    WaitForSingleObject(process.get(), kDiscardMilliseconds);
    child_ = {};
  }

  [[nodiscard]] bool is_same_image() const { return same_name(space_.image.view(), space_.own_image.view()); }

  // SecHeap's own programs see to their children themselves. Wine gives no handle for a Unix program.
  [[nodiscard]] bool is_wanted() const {
    return child_.hProcess != nullptr && !is_own_program(space_.image.name()) &&
           protects_child(options_, Utf8Path(space_.image).view(), is_same_image(), true);
  }

  // Firefox and its kin undo any change to the imports of their own children.
  [[nodiscard]] bool strips_imports() const {
    return is_same_image() && GetModuleHandleW(L"mozglue.dll") != nullptr;
  }

  ProcessCreator& creator_;
  PROCESS_INFORMATION& child_;
  const Options& options_;
  Workspace& space_;
  DWORD last_error_ = 0;
};

}  // namespace

bool create_child(ProcessCreator& creator, DWORD flags, PROCESS_INFORMATION& child, const Options& options,
                  const Path& own_file, std::string_view supervisors) {
  const DWORD error_before = GetLastError();
  const auto space = make_pages<Workspace>();
  if (!space) return creator.create(flags, child);
  ChildProcess process(creator, child, options, *space.get());
  SetLastError(error_before);

  const bool created = process.create_past_stub(flags);
  if (created) {
    process.protect(own_file, supervisors);
    if ((flags & CREATE_SUSPENDED) == 0) ResumeThread(child.hThread);
  }
  SetLastError(process.last_error());
  return created;
}

}  // namespace secheap::inject
