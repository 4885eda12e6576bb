#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "os/frame_rules.h"
#include "shapes.h"

namespace secheap::test {

using Frames = std::vector<uintptr_t>;

// Each system's file defines these.

class Library {
 public:
  explicit Library(const std::string& name);
  ~Library();
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  [[nodiscard]] const Shape* shapes() const;

 private:
  void* handle_;
};

void start_caching();
// What the full unwinder gives, without the frames in this program's own file.
Frames unwind_fully();
bool is_in_program(uintptr_t frame);
os::FrameRule rule_at(uintptr_t frame);

class Stacks : public testing::Test {
 protected:
  void SetUp() override { start_caching(); }
};

// A Next. It captures the stack twice, so that the second time is from the cache, and compares both with the
// full unwinder's. Unless `frames` is null, it is a Frames that gets them.
void compare_stacks(void* frames);
// For two libraries whose first shapes have the same return address, and frames of different sizes.
void compare_after_reload(const char* first, const char* second);

}  // namespace secheap::test
