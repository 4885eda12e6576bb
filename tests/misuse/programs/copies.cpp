// Every form of copy that a C runtime has, with each kind of mistake. It runs in audit mode.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cwchar>
#include <optional>

#include "../boundaries.h"
#include "scenarios.h"
#include "support/late_terminator.h"

namespace secheap::test {
namespace {

enum class Shape { kMove, kFill, kString, kCountedString };
enum class Capacity { kNone, kLast, kSecond };  // memcpy, __memcpy_chk, memcpy_s
enum class Mistake { kNone, kOverflow, kOverRead, kToFreed, kFromFreed };

struct Family {
  const char* narrow;
  const char* wide;
  Shape shape;
};

constexpr Family kFamilies[] = {
    {"memcpy", "wmemcpy", Shape::kMove},           {"memmove", "wmemmove", Shape::kMove},
    {"mempcpy", "wmempcpy", Shape::kMove},         {"memset", "wmemset", Shape::kFill},
    {"strcpy", "wcscpy", Shape::kString},          {"stpcpy", "wcpcpy", Shape::kString},
    {"strcat", "wcscat", Shape::kString},          {"strncpy", "wcsncpy", Shape::kCountedString},
    {"stpncpy", "wcpncpy", Shape::kCountedString}, {"strncat", "wcsncat", Shape::kCountedString},
};

struct Form {
  std::string name;
  // The caller removes the arguments, so the function may take fewer.
  void (*function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
  size_t width;
  Shape shape;
  Capacity capacity;

  void call(char* to, const char* from, size_t count, size_t room) const {
    const uintptr_t source = shape == Shape::kFill ? 0x61616161 : address_of(from);
    if (capacity == Capacity::kSecond) {
      function(address_of(to), room, source, count);
    } else {
      function(address_of(to), source, shape == Shape::kString ? room : count, room);
    }
  }
};

std::vector<Form> forms_in(const std::string& library) {
  std::vector<Form> forms;
  for (const Family& family : kFamilies) {
    for (const size_t width : {size_t{1}, sizeof(wchar_t)}) {
      const std::string base = width == 1 ? family.narrow : family.wide;
      for (const auto& [name, capacity] : {std::pair{base, Capacity::kNone},
                                           {"__" + base + "_chk", Capacity::kLast},
                                           {base + "_s", Capacity::kSecond}}) {
        auto* function = reinterpret_cast<decltype(Form::function)>(find_function(library, name));
        if (function != nullptr) forms.push_back({name, function, width, family.shape, capacity});
      }
    }
  }
  return forms;
}

// The call moves `count` characters, the last of them a terminator. A block that is too small lacks one byte.
void try_copy(const Form& form, size_t count, Mistake mistake) {
  const size_t bytes = count * form.width;
  const size_t from_size = mistake == Mistake::kOverRead ? bytes - 1 : bytes;
  auto* to = static_cast<char*>(std::malloc(mistake == Mistake::kOverflow ? bytes - 1 : bytes));
  auto* from = static_cast<char*>(std::memset(std::malloc(from_size), 'a', from_size));
  if (mistake != Mistake::kOverRead && form.shape != Shape::kFill)
    std::memset(from + bytes - form.width, 0, form.width);
  std::memset(to, 0, form.width);
  if (mistake == Mistake::kToFreed) std::free(to);
  if (mistake == Mistake::kFromFreed) std::free(from);

  const std::string what = form.name + " of " + std::to_string(bytes) + " bytes";
  const uint64_t before = violations();
  {
    std::optional<LateTerminator> end;
    if (mistake == Mistake::kOverRead) end.emplace(from + bytes - form.width, form.width);
    form.call(to, from, count, count);
  }
  require((violations() == before) == (mistake == Mistake::kNone), what + " was misjudged");
  if (mistake == Mistake::kNone) require(std::memcmp(to, from, bytes) == 0, what + " copied wrongly");
  if (mistake != Mistake::kToFreed) std::free(to);
  if (mistake != Mistake::kFromFreed) std::free(from);
}

void try_edges(const Form& form, size_t size) {
  auto* block = static_cast<char*>(std::calloc(size, 1));
  form.call(block + size, block + size, 0, 0);
  if (form.name.find("move") != std::string::npos) {
    const size_t count = size / form.width - 1;
    block[0] = 'x';
    form.call(block + form.width, block, count, count);
    require(block[form.width] == 'x' && block[size - 1] == 0, form.name + " mangled an overlap");
    form.call(block, block + form.width, count, count);
  }
  std::free(block);
  form.call(block, block, 0, 0);
}

}  // namespace

void try_copies(const std::string& library) {
  const std::vector<Form> forms = forms_in(library);
  const std::vector<size_t> few{16, 1000, 70'000};
  for (const Form& form : forms) std::printf("%s\n", form.name.c_str());

  for (const auto& [title, mistake] : {std::pair{"exact", Mistake::kNone},
                                       {"overflow", Mistake::kOverflow},
                                       {"over-read", Mistake::kOverRead},
                                       {"freed", Mistake::kFromFreed},
                                       {"freed", Mistake::kToFreed}}) {
    begin_section(title);
    for (const Form& form : forms) {
      const bool reads = mistake == Mistake::kOverRead || mistake == Mistake::kFromFreed;
      if (form.shape == Shape::kFill && reads) continue;
      // The block that is one byte short is then the one at the boundary.
      // A copy on a freed huge block faults on each page, so those get few sizes.
      const bool sweeps =
          form.name == "memcpy" && mistake != Mistake::kFromFreed && mistake != Mistake::kToFreed;
      for (const size_t size : sweeps ? boundary_sizes() : few)
        try_copy(form, size / form.width + 1, mistake);
    }
  }

  begin_section("edges");
  for (const Form& form : forms) {
    if (form.shape != Shape::kMove && form.shape != Shape::kFill) continue;
    for (const size_t size : few) try_edges(form, size);
  }
  std::fflush(stdout);
  std::_Exit(0);
}

}  // namespace secheap::test
