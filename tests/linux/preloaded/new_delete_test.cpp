// Every replaceable form of new and delete.
#include <memory>
#include <new>

#include "fixture.h"

namespace secheap::test {
namespace {

using NewDelete = Preloaded;

constexpr size_t kTooMuch = size_t{1} << 60;
constexpr std::align_val_t kWide{256};

void* written(void* block, size_t size, size_t alignment = __STDCPP_DEFAULT_NEW_ALIGNMENT__) {
  EXPECT_TRUE(is_aligned(block, alignment)) << block << ", aligned to " << alignment;
  return std::memset(block, 0xCD, size);
}

TEST_F(NewDelete, PlainFormsPairUp) {
  operator delete(written(operator new(0), 0));
  for (const size_t size : kSizes) {
    operator delete(written(operator new(size), size));
    operator delete(written(operator new(size), size), size);
    operator delete(written(operator new(size, std::nothrow), size), std::nothrow);
    operator delete[](written(operator new[](size), size));
    operator delete[](written(operator new[](size), size), size);
    operator delete[](written(operator new[](size, std::nothrow), size), std::nothrow);
  }
}

TEST_F(NewDelete, AlignedFormsPairUp) {
  for (const size_t bytes : {1, 8, 32, 256, 4096, 1 << 21}) {
    const std::align_val_t align{bytes};
    for (const size_t size : {0, 1, 100, 5000, 300000}) {
      operator delete(written(operator new(size, align), size, bytes), align);
      operator delete(written(operator new(size, align), size, bytes), size, align);
      operator delete(written(operator new(size, align, std::nothrow), size, bytes), align, std::nothrow);
      operator delete[](written(operator new[](size, align), size, bytes), align);
      operator delete[](written(operator new[](size, align), size, bytes), size, align);
      operator delete[](written(operator new[](size, align, std::nothrow), size, bytes), align, std::nothrow);
    }
  }
}

TEST_F(NewDelete, ExpressionsPairUp) {
  struct Base {
    virtual ~Base() = default;
  };
  struct alignas(128) Derived : Base {
    std::string text = std::string(100, 'x');
  };
  const std::unique_ptr<Base> one = std::make_unique<Derived>();
  const auto many = std::make_unique<Derived[]>(7);
  const auto none = std::make_unique<int[]>(0);
  EXPECT_TRUE(is_aligned(one.get(), 128));
  EXPECT_TRUE(is_aligned(many.get(), 128));
  EXPECT_NE(none, nullptr);
  operator delete(nullptr, 8);
  operator delete[](nullptr, 8, kWide);
}

TEST_F(NewDelete, FailureThrowsOrGivesNull) {
  EXPECT_THROW(operator delete(operator new(kTooMuch)), std::bad_alloc);
  EXPECT_THROW(operator delete[](operator new[](kTooMuch)), std::bad_alloc);
  EXPECT_THROW(operator delete(operator new(kTooMuch, kWide), kWide), std::bad_alloc);
  EXPECT_THROW(operator delete[](operator new[](kTooMuch, kWide), kWide), std::bad_alloc);
  EXPECT_EQ(operator new(kTooMuch, std::nothrow), nullptr);
  EXPECT_EQ(operator new[](kTooMuch, std::nothrow), nullptr);
  EXPECT_EQ(operator new(kTooMuch, kWide, std::nothrow), nullptr);
  EXPECT_EQ(operator new[](kTooMuch, kWide, std::nothrow), nullptr);
}

TEST_F(NewDelete, TheNewHandlerRunsUntilItGivesUp) {
  static int calls = 0;
  const std::new_handler gives_up_on_third_call = [] {
    if (++calls % 3 == 0) std::set_new_handler(nullptr);
  };
  std::set_new_handler(gives_up_on_third_call);
  EXPECT_THROW(operator delete(operator new(kTooMuch)), std::bad_alloc);
  std::set_new_handler(gives_up_on_third_call);
  EXPECT_EQ(operator new(kTooMuch, kWide, std::nothrow), nullptr);
  EXPECT_EQ(calls, 6);
}

TEST_F(NewDelete, AThrowingNewHandlerEscapesOnlyTheThrowingForms) {
  struct Refusal : std::bad_alloc {};
  std::set_new_handler([] { throw Refusal(); });
  EXPECT_THROW(operator delete(operator new(kTooMuch)), Refusal);
  EXPECT_EQ(operator new(kTooMuch, std::nothrow), nullptr);
  EXPECT_EQ(operator new[](kTooMuch, kWide, std::nothrow), nullptr);
  std::set_new_handler(nullptr);
}

}  // namespace
}  // namespace secheap::test
