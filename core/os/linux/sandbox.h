// What is known of the process's seccomp filters. A filter is written for the program and glibc, and may kill
// for any other call. So a filter that was seen going in is asked about each call first, and under one that
// was not, SecHeap keeps to the calls that docs/linux.md lists.
#pragma once

#include <linux/filter.h>

#include <span>

#include "os/linux/syscall.h"

namespace secheap::os {

// Finds out whether the process has inherited a filter.
void start_sandbox();

// What an unseen filter is taken to allow beyond those calls.
enum class Trust : uint8_t {
  kNothing,
  kMemoryCalls,  // Any arguments of madvise and mremap.
  kEverything,
};
void trust_unseen_filters(Trust trust);

// Makes a call of the program's to prctl or seccomp, and learns from it. `make` returns as libc does.
long watch_for_filter(const Call& call, long (*make)(const Call&));

// The program is known to answer an openat that its filter traps, by asking a broker for the file.
void expect_file_broker();
// Opens a file for reading in that way. The broker's policy decides. EPERM if there is no broker.
long open_through_broker(const char* path);

bool is_allowed(const Call& call);
bool may_open_for_writing();

// Runs a seccomp filter, which is a classic BPF program, to learn what the kernel would do with a call.
// The result is one of the SECCOMP_RET values, without its data. The kernel must have accepted the filter.
uint32_t verdict_of(std::span<const sock_filter> filter, const Call& call);

}  // namespace secheap::os
