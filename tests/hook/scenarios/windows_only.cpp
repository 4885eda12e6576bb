// Parts of Windows that Wine lacks.
#include <cstring>

#include "hook/scenarios/scenario.h"
#include "os/windows/system.h"

namespace secheap::test {
namespace {

SCENARIO(batch_calls) {
  using Allocate = ULONG NTAPI(HANDLE, ULONG, SIZE_T, ULONG, void**);
  using Free = ULONG NTAPI(HANDLE, ULONG, ULONG, void**);
  HANDLE heap = GetProcessHeap();
  void* blocks[3] = {HeapAlloc(heap, 0, 50)};
  REQUIRE(find_function<Allocate>(L"ntdll.dll", "RtlMultipleAllocateHeap")(heap, 0, 50, 2, blocks + 1) == 2);
  REQUIRE(std::ranges::all_of(blocks, is_secure));
  REQUIRE(find_function<Free>(L"ntdll.dll", "RtlMultipleFreeHeap")(heap, 0, 3, blocks) == 3);
  REQUIRE(std::ranges::none_of(blocks, is_secure));
}

SCENARIO(kernel_generator) {
  char first[32] = {};
  char second[32] = {};
  os::open_entropy_sources();
  REQUIRE(os::read_kernel_generator(first, sizeof first) && os::read_kernel_generator(second, sizeof second));
  REQUIRE(std::memcmp(first, second, sizeof first) != 0);
}

SCENARIO(low_fragmentation) {
  const PrivateHeap heap = make_heap();
  std::vector<void*> blocks(20000);
  for (size_t size = 24; size < 1000; size *= 3) {
    for (void*& block : blocks) block = std::memset(HeapAlloc(heap.get(), 0, size), 1, size);
    for (void*& block : blocks) block = HeapReAlloc(heap.get(), 0, block, size + 100);
    for (void* block : blocks) REQUIRE(is_filled(block, 0, size, 1) && HeapFree(heap.get(), 0, block));
    REQUIRE(HeapValidate(heap.get(), 0, nullptr));
  }
}

}  // namespace
}  // namespace secheap::test
