#include <windows.h>

#include <thread>

#include "os/system.h"
#include "os/windows/ntdll.h"
#include "os/windows/system.h"
#include "stack_test.h"
#include "support/latch.h"

extern "C" IMAGE_DOS_HEADER __ImageBase;

namespace secheap::test {

Library::Library(const std::string& name) : handle_(LoadLibraryA(name.c_str())) {
  if (handle_ == nullptr) throw std::runtime_error("cannot load " + name);
}

Library::~Library() { FreeLibrary(static_cast<HMODULE>(handle_)); }

const Shape* Library::shapes() const {
  void* found = reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), "shapes"));
  return reinterpret_cast<ListShapes>(found)();
}

void start_caching() {
  os::watch_modules_for_stacks();
  os::start_stack_cache();
}

Frames unwind_fully() {
  void* raw[64];
  const size_t count = RtlCaptureStackBackTrace(0, ARRAYSIZE(raw), raw, nullptr);
  Frames frames;
  for (size_t i = 0; i < count && raw[i] != nullptr; ++i) frames.push_back(address_of(raw[i]));
  std::erase_if(frames, is_in_program);
  return frames;
}

bool is_in_program(uintptr_t frame) {
  void* module = nullptr;
  return RtlPcToFileHeader(pointer_to(frame), &module) == &__ImageBase;
}

os::FrameRule rule_at(uintptr_t frame) { return os::read_frame_rule(frame); }

namespace {

TEST_F(Stacks, AreCachedUntilTheirLibraryGoes) {
  Frames frames;
  const auto is_cached = [&] {
    return os::RuleCache::get()->find(frames.at(0)).kind() != os::FrameRule::Kind::kUnknown;
  };
  {
    const Library library("stack_shapes_a");
    library.shapes()->call(compare_stacks, &frames);
    EXPECT_TRUE(is_cached());
  }
  EXPECT_FALSE(is_cached());
}

TEST_F(Stacks, DoNotWaitForTheLoaderLock) {
  const auto from_ntdll = [](const char* name) {
    return reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(L"ntdll.dll"), name));
  };
  const auto lock = reinterpret_cast<LONG (*)(ULONG, ULONG*, ULONG_PTR*)>(from_ntdll("LdrLockLoaderLock"));
  const auto unlock = reinterpret_cast<LONG (*)(ULONG, ULONG_PTR)>(from_ntdll("LdrUnlockLoaderLock"));
  Latch started(1);
  Latch locked(1);
  Latch captured(1);
  const std::jthread thread([&] {
    started.count_down();
    locked.wait();
    uintptr_t frames[8];
    EXPECT_GT(os::capture_stack(frames, std::size(frames)), 0U);
    captured.count_down();
  });
  started.wait();
  ULONG_PTR cookie = 0;
  EXPECT_EQ(lock(0, nullptr, &cookie), 0);
  locked.count_down();
  captured.wait();
  unlock(0, cookie);
}

TEST_F(Stacks, LeaveGeneratedCodeToTheSystem) {
  struct Generated {
    // sub rsp, 40; mov rax, rcx; mov rcx, rdx; call rax; nop; add rsp, 40; ret
    uint8_t code[20] = {0x48, 0x83, 0xec, 40,   0x48, 0x89, 0xc8, 0x48, 0x89,
                        0xd1, 0xff, 0xd0, 0x90, 0x48, 0x83, 0xc4, 40,   0xc3};
    uint8_t unwind_info[8] = {1, 4, 1, 0, 4, 0x42};
    RUNTIME_FUNCTION function = {0, sizeof code, {sizeof code}};
  };
  auto* generated = new (VirtualAlloc(nullptr, 4096, MEM_COMMIT, PAGE_EXECUTE_READWRITE)) Generated;
  ASSERT_TRUE(RtlAddFunctionTable(&generated->function, 1, address_of(generated)));
  Frames frames;
  reinterpret_cast<decltype(Shape::call)>(generated)(compare_stacks, &frames);
  EXPECT_GT(frames.size(), 1U);
  EXPECT_EQ(rule_at(frames.at(0)).kind(), os::FrameRule::Kind::kUnusual);
  RtlDeleteFunctionTable(&generated->function);
  VirtualFree(generated, 0, MEM_RELEASE);
}

TEST_F(Stacks, MatchInFibers) {
  void* caller = ConvertThreadToFiber(nullptr);
  void* fiber = CreateFiber(
      0,
      [](void* back) {
        Library("stack_shapes_a").shapes()->call(compare_stacks, nullptr);
        SwitchToFiber(back);
      },
      caller);
  SwitchToFiber(fiber);
  DeleteFiber(fiber);
  ConvertFiberToThread();
}

TEST_F(Stacks, MatchInExceptionHandlers) {
  void* handler = AddVectoredExceptionHandler(1, [](EXCEPTION_POINTERS* /*exception*/) -> LONG {
    compare_stacks(nullptr);
    return EXCEPTION_CONTINUE_EXECUTION;
  });
  const Library library("stack_shapes_a");
  library.shapes()->call([](void* /*argument*/) { RaiseException(0xe0000001, 0, 0, nullptr); }, nullptr);
  RemoveVectoredExceptionHandler(handler);
}

}  // namespace
}  // namespace secheap::test
