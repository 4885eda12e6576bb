// Checks SecHeap's decoder against Detours', which moves the instructions that the hook has found room in.
// It follows each export of some system DLLs to its first return or jump.
#include <windows.h>

#include <cstdio>
#include <initializer_list>

#include "arch/x86/instruction.h"

// Detours needs windows.h first.
#include <detours.h>

namespace {

using namespace secheap::arch;

size_t compared = 0;
size_t different = 0;

BOOL CALLBACK compare(void* /*context*/, ULONG /*ordinal*/, const char* name, void* function) {
  MEMORY_BASIC_INFORMATION region;
  if (VirtualQuery(function, &region, sizeof region) == 0 || region.Protect != PAGE_EXECUTE_READ) return TRUE;
  for (auto* at = static_cast<uint8_t*>(function);; ++compared) {
    const Instruction instruction = decode(at);
    void* target = nullptr;
    const void* next = DetourCopyInstruction(nullptr, nullptr, at, &target, nullptr);
    at += instruction.length;
    if (next != at || (instruction.is_direct_branch() && target != instruction.target)) {
      std::printf("%s differs before %p\n", name != nullptr ? name : "An export", static_cast<void*>(at));
      ++different;
      return TRUE;
    }
    // A call may never return, and data may follow it.
    if (instruction.flow != Flow::kOn && instruction.flow != Flow::kConditionalJump) return TRUE;
  }
}

}  // namespace

int main() {
  for (const wchar_t* name : {L"ntdll", L"kernelbase", L"ucrtbase", L"msvcrt"})
    DetourEnumerateExports(LoadLibraryW(name), nullptr, compare);
  std::printf("%zu instructions, of which %zu differ\n", compared, different);
  return compared > 10000 && different == 0 ? 0 : 1;
}
