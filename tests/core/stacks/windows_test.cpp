#include <windows.h>

#include "os/system.h"
#include "os/windows/stack.h"
#include "os/windows/unwind_info.h"
#include "stack_test.h"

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
