// Room in which to compose a report, off the stack. Taking it never waits, so a signal handler, a forked
// child or the last thread at exit can report while another report is under way.
#pragma once

#include "base/bits.h"
#include "base/text.h"
#include "config/options.h"
#include "os/identity.h"

namespace secheap {

struct Buffers {
  Text<60 * kKiB> text;
  Text<os::kPathCapacity> path;
  os::Location location;
  char path_search[os::kPathSearchRoom];
};

class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // False if the spare room is taken and memory has run out.
  explicit operator bool() const { return buffers_ != nullptr; }
  Buffers& operator*() const { return *buffers_; }

 private:
  Buffers* buffers_ = nullptr;
};

}  // namespace secheap
