// Hooks on process creation, which give a protected process's children the same protection.
#include "base/text.h"
#include "handshake.h"
#include "hooks.h"
#include "inject/child_process.h"
#include "inject/inspect.h"
#include "report/status.h"
#include "report/supervisors.h"

namespace secheap::hook {
namespace {

template <typename Call>
class HookedCreator final : public inject::ProcessCreator {
 public:
  explicit HookedCreator(Call call) : call_(call) {}

  bool create(DWORD flags, PROCESS_INFORMATION& child) override {
    child_ = &child;
    return call_(flags, &child) != FALSE;
  }

  void refused(DWORD pid, std::string_view image, inject::Error error) override {
    Text<160> cause;
    cause << describe(error);
    const std::wstring_view file = file_at_fault(error, child_->hProcess);
    if (!file.empty()) cause << ": ";
    for (const wchar_t letter : file) cause << static_cast<char>(letter);
    publish_refusal(pid, image, reason_of(error), handshake::requested_options(), cause.view());
  }

 private:
  Call call_;
  const PROCESS_INFORMATION* child_ = nullptr;
};

template <typename Call>
BOOL follow(DWORD flags, PROCESS_INFORMATION* child, Call call) {
  if (child == nullptr) return call(flags, child);
  const DWORD error = GetLastError();
  const auto own_file = inject::Path::of_module(reinterpret_cast<HMODULE>(&__ImageBase));
  SetLastError(error);
  HookedCreator creator(call);
  return create_child(creator, flags, *child, handshake::requested_options(), own_file, supervisor_names())
             ? TRUE
             : FALSE;
}

// The CreateProcess functions differ only in a token before the common arguments, and in one argument after
// them. Texts pass through unread, so one hook serves a function's ANSI and wide forms, told apart by `Char`.
template <typename Char, typename... Before>
struct Creator {
  template <typename... After>
  struct Function {
    static BOOL WINAPI replacement(Before... before, const Char* image, Char* line, void* process_security,
                                   void* thread_security, BOOL inherit, DWORD flags, void* environment,
                                   const Char* folder, void* startup, PROCESS_INFORMATION* child,
                                   After... after) {
      return follow(flags, child, [&](DWORD new_flags, PROCESS_INFORMATION* result) {
        return reinterpret_cast<decltype(&replacement)>(original)(
            before..., image, line, process_security, thread_security, inherit, new_flags, environment,
            folder, startup, result, after...);
      });
    }

    static Hook row(const wchar_t* module, const char* name) {
      return {module, name, &original, reinterpret_cast<void*>(&replacement)};
    }

    static inline void* original = nullptr;
  };
};

}  // namespace

// The inline engine needs one hook, where all ways to create a process meet. The import-table engine needs
// one for each function that programs import.
Hook* add_process_hooks(Engine engine, Hook* rows) {
  if (engine == Engine::kDetours) {
    rows[0] = Creator<wchar_t, HANDLE>::Function<HANDLE*>::row(L"kernelbase.dll", "CreateProcessInternalW");
    return rows + 1;
  }
  rows[0] = Creator<wchar_t>::Function<>::row(L"kernel32.dll", "CreateProcessW");
  rows[1] = Creator<char>::Function<>::row(L"kernel32.dll", "CreateProcessA");
  rows[2] = Creator<wchar_t, HANDLE>::Function<>::row(L"kernel32.dll", "CreateProcessAsUserW");
  rows[3] = Creator<char, HANDLE>::Function<>::row(L"kernel32.dll", "CreateProcessAsUserA");
  return rows + 4;
}

}  // namespace secheap::hook
