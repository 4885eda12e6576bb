// Usage: bench_aliases pairs|steady|survivors [COUNT]
//
// The costs of the strict profile, under which it is to be run. Each command prints a table.
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

namespace {

constexpr size_t kPage = 4096;

char* touch(void* memory, size_t size) {
  auto* block = static_cast<char*>(memory);
  if (block == nullptr || memory == MAP_FAILED) std::abort();
  block[0] = block[size - 1] = 1;
  return block;
}

// Oscar's method at its cheapest: one slot of shared memory, which costs nothing to find, gets an alias at
// the high-water mark for each block. An alias goes only after the next has come, or each would cost page
// tables.
class Oscar {
 public:
  void pair(size_t size) {
    const size_t length = (size + kPage - 1) / kPage * kPage;
    touch(mremap(slot_, 0, length, MREMAP_MAYMOVE | MREMAP_FIXED, mark_), size);
    if (last_length_ != 0) munmap(mark_ - last_length_, last_length_);
    mark_ += length;
    last_length_ = length;
  }

 private:
  static constexpr size_t kSlot = 16 * kPage;
  static constexpr size_t kAddresses = size_t{1} << 38;

  char* slot_ = touch(mmap(nullptr, kSlot, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), kSlot);
  char* mark_ = find_addresses();
  size_t last_length_ = 0;

  // The system maps from the top down, so the bottom of a large gap stays free.
  static char* find_addresses() {
    void* gap = mmap(nullptr, kAddresses, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (gap == MAP_FAILED) std::abort();
    munmap(gap, kAddresses);
    return static_cast<char*>(gap);
  }
};

// Processor time, the kernel's included, which other processes disturb less than they do the clock.
template <class Pair>
double microseconds_each(size_t count, Pair pair) {
  const std::clock_t start = std::clock();
  for (size_t i = 0; i < count; ++i) pair();
  return static_cast<double>(std::clock() - start) * 1e6 / CLOCKS_PER_SEC / static_cast<double>(count);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void time_pairs(size_t count) {
  constexpr size_t kRounds = 10;
  Oscar oscar;
  std::puts("| Size | malloc and free, µs | mremap and munmap, µs | Ratio |\n|---|---|---|---|");
  for (const size_t size : {16, 64, 256, 1024, 2000, 4000, 16000}) {
    std::vector<double> ours;
    std::vector<double> theirs;
    for (size_t round = 0; round < kRounds; ++round) {
      ours.push_back(
          microseconds_each(count / kRounds, [size] { std::free(touch(std::malloc(size), size)); }));
      theirs.push_back(microseconds_each(count / kRounds, [&] { oscar.pair(size); }));
    }
    std::printf("| %zu | %.2f | %.2f | %.2f |\n", size, median(ours), median(theirs),
                median(ours) / median(theirs));
  }
}

double mebibytes(const char* path, const std::string& field) {
  std::ifstream file(path);
  std::string word;
  while (file >> word && word != field) {
  }
  double kibibytes = 0;
  file >> kibibytes;
  return kibibytes / 1024;
}

// The proportional set size counts a physical page once, however many aliases it has.
void print_footprint(size_t allocations) {
  std::ifstream maps("/proc/self/maps");
  const auto mappings = std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
  std::printf("| %zu | %.1f | %.1f | %td | %.0f |\n", allocations,
              mebibytes("/proc/self/smaps_rollup", "Pss:"), mebibytes("/proc/self/status", "VmPTE:"),
              mappings, mebibytes("/proc/self/status", "VmSize:") / 1024);
  std::fflush(stdout);
}

// Replaces blocks of a live set at random. With `kept_one_in`, some are never freed.
void churn(size_t count, size_t kept_one_in) {
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): each run does the same work.
  std::vector<char*> live(10000);
  std::puts(
      "| Allocations | Memory, MiB | Page tables, MiB | Mappings | Addresses, GiB |\n|---|---|---|---|---|");
  for (size_t done = 1; done <= count; ++done) {
    char*& block = live[random() % live.size()];
    if (kept_one_in == 0 || random() % kept_one_in != 0) std::free(block);
    const size_t size = 8 + random() % 505;
    block = touch(std::malloc(size), size);
    if (done % (count / 5) == 0) print_footprint(done);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string command = argc > 1 ? argv[1] : "";
  const size_t usual = command == "pairs" ? 200'000 : 10'000'000;
  const size_t count = argc > 2 ? std::strtoul(argv[2], nullptr, 10) : usual;
  if (count >= 10 && command == "pairs") {
    time_pairs(count);
  } else if (count >= 10 && (command == "steady" || command == "survivors")) {
    churn(count, command == "steady" ? 0 : 1000);
  } else {
    std::fputs("usage: bench_aliases pairs|steady|survivors [COUNT of at least 10]\n", stderr);
    return 2;
  }
  return 0;
}
