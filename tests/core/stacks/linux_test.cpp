#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unwind.h>

#include <csignal>

#include "os/linux/eh_frame.h"
#include "os/system.h"
#include "stack_test.h"
#include "support/paths.h"

extern "C" {
extern const char __ehdr_start[], __etext[];
// Of the library that this program is linked with.
const secheap::test::Shape* shapes();

void call_without_table(secheap::test::Next next, void* argument);
void call_with_wrong_table(secheap::test::Next next, void* argument);
void call_with_unknown_instruction(secheap::test::Next next, void* argument);
void call_with_wrong_expression(secheap::test::Next next, void* argument);
void call_with_endless_table(secheap::test::Next next, void* argument);
}

asm(R"(
  .pushsection .text
call_without_table:
  push %rbp
  xchg %rdi, %rsi
  call *%rsi
  pop %rbp
  ret
.macro odd_frame name, directive:vararg
\name:
  .cfi_startproc
  push %rbp
  movabs $0x7ffffffff000, %rbp
  \directive
  xchg %rdi, %rsi
  call *%rsi
  pop %rbp
  ret
  .cfi_endproc
.endm
odd_frame call_with_wrong_table, .cfi_def_cfa %rbp, 16
odd_frame call_with_unknown_instruction, .cfi_escape 0x1d, 0, 0, 0, 0, 0, 0, 0, 0
odd_frame call_with_wrong_expression, .cfi_escape 0x0f, 3, 0x76, 0, 0x06
odd_frame call_with_endless_table, .cfi_same_value %rip
  .popsection
)");

namespace secheap::test {

Library::Library(const std::string& name)
    : handle_(dlopen((bin_dir() / ("lib" + name + ".so")).c_str(), RTLD_NOW)) {
  if (handle_ == nullptr) throw std::runtime_error(dlerror());
}

Library::~Library() { dlclose(handle_); }

const Shape* Library::shapes() const { return reinterpret_cast<ListShapes>(dlsym(handle_, "shapes"))(); }

void start_caching() { os::start_stack_cache(); }

Frames unwind_fully() {
  Frames frames;
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* list) {
        const uintptr_t frame = _Unwind_GetIP(context);
        if (frame != 0 && !is_in_program(frame)) static_cast<Frames*>(list)->push_back(frame);
        return _URC_NO_REASON;
      },
      &frames);
  return frames;
}

bool is_in_program(uintptr_t frame) {
  return frame >= address_of(__ehdr_start) && frame < address_of(__etext);
}

os::FrameRule rule_at(uintptr_t frame) { return os::read_frame_rule(frame); }

namespace {

class [[nodiscard]] ScopedHandler {
 public:
  ScopedHandler(int number, int flags, void (*handler)(int, siginfo_t*, void*)) : number_(number) {
    struct sigaction action = {};
    action.sa_sigaction = handler;
    action.sa_flags = flags | SA_SIGINFO;
    sigaction(number, &action, &old_);
  }
  ~ScopedHandler() { sigaction(number_, &old_, nullptr); }

 private:
  int number_;
  struct sigaction old_ = {};
};

Frames innermost;

void compare_in_shape() { shapes()->call(compare_stacks, &innermost); }

bool is_cached_by_address(uintptr_t frame) {
  return os::RuleCache::get()->find(frame).kind() != os::FrameRule::Kind::kUnknown;
}

TEST_F(Stacks, AreCachedByAddressOnlyForCodeThatStays) {
  compare_in_shape();
  EXPECT_THAT(innermost, testing::Each(testing::Truly(is_cached_by_address)));
  const Library library("stack_shapes_a");
  library.shapes()->call(compare_stacks, &innermost);
  EXPECT_FALSE(is_cached_by_address(innermost.at(0)));
}

TEST_F(Stacks, MatchWhenLibrariesWithoutBuildIdsChangePlaces) {
  compare_after_reload("stack_shapes_nameless_a", "stack_shapes_nameless_b");
}

TEST_F(Stacks, MatchInSignalHandlers) {
  std::vector<char> memory(256 * kKiB);
  const stack_t alternate{memory.data(), 0, memory.size()};
  stack_t old{};
  ASSERT_EQ(sigaltstack(&alternate, &old), 0);
  for (const int flags : {0, SA_ONSTACK}) {
    const ScopedHandler handler(SIGUSR1, flags, [](int, siginfo_t*, void*) { compare_in_shape(); });
    for (const Shape* shape = shapes(); shape->name != nullptr; ++shape) {
      shape->call([](void* /*argument*/) { raise(SIGUSR1); }, nullptr);
      EXPECT_GE(innermost.size(), 5U) << shape->name;
    }
  }
  sigaltstack(&old, nullptr);
}

TEST_F(Stacks, MatchInCoroutines) {
  std::vector<char> memory(256 * kKiB);
  ucontext_t caller;
  ucontext_t coroutine;
  getcontext(&coroutine);
  coroutine.uc_stack = {memory.data(), 0, memory.size()};
  coroutine.uc_link = &caller;
  makecontext(&coroutine, compare_in_shape, 0);
  swapcontext(&caller, &coroutine);
  EXPECT_EQ(innermost.size(), 2U);
}

TEST_F(Stacks, EndAtCodeWithoutATable) {
  call_without_table([](void* /*argument*/) { compare_in_shape(); }, nullptr);
  EXPECT_EQ(innermost.size(), 1U);
}

TEST_F(Stacks, EndAtGeneratedCode) {
  void* code = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memcpy(code, reinterpret_cast<void*>(call_without_table), 16);
  ASSERT_EQ(mprotect(code, 4096, PROT_READ | PROT_EXEC), 0);
  reinterpret_cast<decltype(&call_without_table)>(code)([](void* /*argument*/) { compare_in_shape(); },
                                                        nullptr);
  EXPECT_EQ(innermost.size(), 2U);
  munmap(code, 4096);
}

// There is no fault handler here, so a fault would end the test.
TEST_F(Stacks, KeepTheFramesBeforeAWrongTable) {
  static constexpr Next kCapture = [](void* /*argument*/) {
    uintptr_t frames[8];
    for (int round = 0; round < 2; ++round) EXPECT_EQ(os::capture_stack(frames, std::size(frames)), 1U);
  };
  for (const auto call : {call_with_wrong_table, call_with_unknown_instruction, call_with_wrong_expression,
                          call_with_endless_table})
    call([](void* /*argument*/) { shapes()->call(kCapture, nullptr); }, nullptr);
  compare_in_shape();
}

}  // namespace
}  // namespace secheap::test
