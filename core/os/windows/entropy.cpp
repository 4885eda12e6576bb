#include "os/windows/system.h"

#include "base/bits.h"
#include "os/system.h"
#include "os/windows/ntdll.h"

namespace secheap::os {
namespace {

constexpr ULONG kKsecRandom = 0x390008;  // IOCTL_KSEC_RNG_REKEY
constexpr size_t kBatchWords = 8;

using Batch = uint64_t[kBatchWords];

constinit HANDLE device = nullptr;
constinit bool has_generator = false;

void mix_processor(Batch& batch) {
  for (uint64_t& word : batch) word ^= uint64_t{arch::read_generator()} << 32 | arch::read_generator();
}

// Wine answers this query from its host's generator, at least three words at a time. On Windows it gives
// interrupt counts, which with the clock are a weak last resort.
void mix_interrupts(Batch& batch) {
  constexpr size_t kWordsPerProcessor = 3;
  for (size_t done = 0; done < kBatchWords; done += 2) {
    uint64_t answer[64 * kWordsPerProcessor] = {arch::timestamp()};
    NtQuerySystemInformation(SystemInterruptInformation, answer, sizeof answer, nullptr);
    for (size_t i = 0; i < ARRAYSIZE(answer); ++i) batch[done + i % 2] ^= answer[i];
    batch[done] ^= arch::timestamp() * 0x9E3779B97F4A7C15;
  }
}

}  // namespace

void open_entropy_sources() {
  has_generator = arch::has_generator();

  UNICODE_STRING name;
  RtlInitUnicodeString(&name, L"\\Device\\KsecDD");
  OBJECT_ATTRIBUTES attributes;
  InitializeObjectAttributes(&attributes, &name, 0, nullptr, nullptr);
  IO_STATUS_BLOCK result;
  if (NtOpenFile(&device, FILE_READ_DATA | SYNCHRONIZE, &attributes, &result,
                 FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, FILE_SYNCHRONOUS_IO_NONALERT) < 0) {
    device = nullptr;
  }
}

bool read_kernel_generator(void* buffer, size_t size) {
  IO_STATUS_BLOCK result;
  return device != nullptr && NtDeviceIoControlFile(device, nullptr, nullptr, nullptr, &result, kKsecRandom,
                                                    nullptr, 0, buffer, static_cast<ULONG>(size)) >= 0;
}

// The sources are combined by exclusive or, so the result is as good as the best of them.
void entropy(void* buffer, size_t size) {
  for (size_t done = 0; done < size; done += sizeof(Batch)) {
    Batch batch = {};
    if (!read_kernel_generator(batch, sizeof batch)) mix_interrupts(batch);
    if (has_generator) mix_processor(batch);
    std::memcpy(static_cast<char*>(buffer) + done, batch, smaller(size - done, sizeof batch));
    SecureZeroMemory(batch, sizeof batch);
  }
}

}  // namespace secheap::os
