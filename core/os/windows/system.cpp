#include "os/system.h"

#include <intrin.h>

#include "base/bits.h"
#include "os/platform.h"
#include "os/signal_block.h"
#include "os/windows/entropy.h"
#include "os/windows/ntdll.h"

namespace secheap::os {
namespace {

// A program that links the core has no library of SecHeap's.
bool is_in_own_library(const void* code) {
  const auto* headers = pointer_to<const IMAGE_NT_HEADERS>(address_of(&__ImageBase) + __ImageBase.e_lfanew);
  return (headers->FileHeader.Characteristics & IMAGE_FILE_DLL) != 0 &&
         address_of(code) - address_of(&__ImageBase) < headers->OptionalHeader.SizeOfImage;
}

}  // namespace

void start() {
  thread_state_slot.start();
  held_locks::count.start();
  open_entropy_sources();
}

unsigned processor_count() {
  const KeepLastError keep;
  SYSTEM_INFO info;
  GetSystemInfo(&info);
  return info.dwNumberOfProcessors;
}

bool address_space_is_scarce() { return sizeof(void*) == 4; }

uint64_t ticks() { return GetTickCount64(); }

size_t capture_stack(uintptr_t* frames, size_t capacity) {
  constexpr size_t kOwnFrames = 16;
  void* raw[64 + kOwnFrames];
  const KeepLastError keep;
  const auto wanted = static_cast<DWORD>(smaller(capacity + kOwnFrames, ARRAYSIZE(raw)));
  const size_t found = RtlCaptureStackBackTrace(0, wanted, raw, nullptr);
  size_t count = 0;
  for (size_t i = 0; i < found && count < capacity; ++i) {
    // Wine walks on past a thread's first frame, which ends in a null.
    if (raw[i] == nullptr) break;
    if (!is_in_own_library(raw[i])) frames[count++] = address_of(raw[i]);
  }
  return count;
}

// Windows has no signals.
SignalBlock::SignalBlock() = default;
SignalBlock::~SignalBlock() = default;

void prepare_to_terminate() {}

void terminate() {
#ifdef _MSC_VER
  __fastfail(FAST_FAIL_FATAL_APP_EXIT);
#else
  asm volatile("int $0x29" : : "c"(FAST_FAIL_FATAL_APP_EXIT));
  __builtin_unreachable();
#endif
}

}  // namespace secheap::os
