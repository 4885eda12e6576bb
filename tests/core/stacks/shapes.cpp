// Built several times. PADDING changes the size of a frame, and leaves every function where it is.
#include "shapes.h"

#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>

#ifdef _WIN32
#include <malloc.h>
#define EXPORTED __declspec(dllexport)
#else
#include <alloca.h>
#define EXPORTED
#endif

namespace secheap::test {
namespace {

volatile size_t some_size = 200;
volatile char* volatile escaped;

template <size_t kSize, size_t kAlignment = 1>
void fixed(Next next, void* argument) {
  alignas(kAlignment) volatile char buffer[kSize];
  // Stale words would let a wrong rule find the right return address.
  for (volatile char& byte : buffer) byte = 0;
  escaped = buffer;
  next(argument);
  escaped = nullptr;
}

template <size_t kAlignment>
void growing(Next next, void* argument) {
  alignas(kAlignment) volatile char buffer[8] = {};
  escaped = buffer;
  escaped = static_cast<char*>(alloca(some_size));
  next(argument);
  escaped = nullptr;
}

// Needs every register that a call preserves, rbp among them.
void crowded(Next next, void* argument) {
  const size_t a = some_size, b = some_size, c = some_size, d = some_size;
  const size_t e = some_size, f = some_size, g = some_size, h = some_size;
  next(argument);
  for (const size_t value : {a, b, c, d, e, f, g, h}) some_size = value;
}

// The call comes after an epilogue.
void two_exits(Next next, void* argument) {
  const std::string text(some_size, 'x');
  if (text.size() != 200) [[likely]] {
    return;
  }
  next(argument);
}

void catching(Next next, void* argument) {
  try {
    throw std::runtime_error("caught below");
  } catch (const std::runtime_error&) {
    next(argument);
  }
}

void sorting(Next next, void* argument) {
  struct Call {
    Next next;
    void* argument;
  };
  Call once{next, argument};
  Call* items[9];
  for (Call*& item : items) item = &once;
  std::qsort(static_cast<void*>(items), std::size(items), sizeof(void*), [](const void* item, const void*) {
    Call& call = **static_cast<Call* const*>(item);
    const Next pending = call.next;
    call.next = nullptr;
    if (pending != nullptr) pending(call.argument);
    return 0;
  });
}

constexpr Shape kShapes[] = {
    {"padded", fixed<PADDING>, true},
    {"small", fixed<8>, true},
    {"large", fixed<20000>, true},
    {"huge", fixed<600000>, false},
    {"aligned", fixed<64, 64>, true},
    {"growing", growing<1>, true},
    {"growing and aligned", growing<64>, false},
    {"crowded", crowded, true},
    {"two exits", two_exits, true},
#ifdef _MSC_VER
    // MSVC's catch block runs on top of the frames that dispatched the exception.
    {"catching", catching, false},
#else
    {"catching", catching, true},
#endif
    {"sorting", sorting, true},
    {},
};

}  // namespace

extern "C" EXPORTED const Shape* shapes() { return kShapes; }

}  // namespace secheap::test
