// The process's other threads, from /proc.
#pragma once

#include <dirent.h>
#include <cerrno>

#include "os/linux/file.h"

namespace secheap::os {

class ThreadList {
 public:
  ThreadList();

  // By the process's filter.
  [[nodiscard]] bool is_forbidden() const { return folder_.descriptor() == -EPERM; }
  // False after the last, or after a failure.
  bool next(long& id);
  // Once they have all been listed: zero, or the error that has kept some from it.
  [[nodiscard]] long error() const;

 private:
  File folder_;
  long self_;
  bool has_met_self_ = false;  // If not, /proc belongs to another namespace.
  long length_ = 0;
  long at_ = 0;
  alignas(dirent64) char entries_[512] = {};
};

class ThreadState {
 public:
  explicit ThreadState(long id);

  // It is gone, a zombie, or a worker that the kernel keeps for io_uring.
  [[nodiscard]] bool runs_no_program() const { return runs_no_program_; }
  // It sleeps where a signal would wake it, or is stopped.
  [[nodiscard]] bool is_at_rest() const { return is_at_rest_; }

 private:
  bool runs_no_program_ = false;
  bool is_at_rest_ = false;
};

bool has_signal_pending(long id, int number);

}  // namespace secheap::os
