#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "system.h"

namespace cliffs {
namespace {

rusage usage() {
  rusage own{};
  getrusage(RUSAGE_SELF, &own);
  return own;
}

}  // namespace

void* try_allocate(size_t size) { return std::malloc(size); }
void* try_allocate_zeroed(size_t size) { return std::calloc(1, size); }
void* try_resize(void* block, size_t size) { return std::realloc(block, size); }
void release(void* block) { std::free(block); }

double cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

uint64_t peak_bytes() { return usage().ru_maxrss * 1024; }

uint64_t resident_bytes() {
  uint64_t mapped = 0;
  uint64_t resident = 0;
  if (!(std::ifstream("/proc/self/statm") >> mapped >> resident)) std::abort();
  return resident * getpagesize();
}

void end_after(unsigned seconds) { alarm(seconds); }

}  // namespace cliffs
