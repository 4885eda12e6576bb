// A library that uses the heap under the loader lock, and frees by an ordinary and by a delayed import.
#include <windows.h>

#include <cstdlib>

extern "C" {

BOOLEAN NTAPI RtlFreeHeap(HANDLE heap, ULONG flags, void* block);

__declspec(dllexport) void free_block(void* block) { HeapFree(GetProcessHeap(), 0, block); }
__declspec(dllexport) void free_block_delayed(void* block) { RtlFreeHeap(GetProcessHeap(), 0, block); }

BOOL WINAPI DllMain(HINSTANCE /*module*/, DWORD reason, void* /*reserved*/) {
  static void* kept = nullptr;
  HANDLE heap = GetProcessHeap();
  for (SIZE_T size = 1; size < 100000; size *= 4) HeapFree(heap, 0, HeapAlloc(heap, 0, size));
  std::free(std::malloc(100));
  if (reason == DLL_PROCESS_ATTACH) kept = HeapAlloc(heap, HEAP_ZERO_MEMORY, 100);
  if (reason == DLL_PROCESS_DETACH) {
    kept = HeapReAlloc(heap, 0, kept, 5000);
    if (HeapSize(heap, 0, kept) != 5000 || HeapFree(heap, 0, kept) == FALSE)
      TerminateProcess(GetCurrentProcess(), 1);
  }
  return TRUE;
}
}
