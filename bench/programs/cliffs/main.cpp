// Usage: bench_cliffs SHAPE SCALE [NUMBER...]
//
// Runs one shape, and prints its CPU time in seconds and its peak memory in bytes. Some shapes give other
// bytes: what stays resident, or what fits. The process measures itself, so that the start of Wine and of
// `secheap run` is left out. It gives up after CLIFF_SECONDS, if that is set.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>

#include "shape.h"

namespace cliffs {
namespace {

double clock_start;
std::optional<uint64_t> reported_bytes;

Shapes all_shapes() {
  Shapes all;
  for (const Shapes& some :
       {growth_shapes(), block_shapes(), thread_shapes(), limit_shapes(), system_shapes()}) {
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

bool takes(const Shape& shape, Numbers numbers) {
  const size_t wanted = 1 + std::ranges::count(shape.parameters, ' ');
  return numbers.size() == wanted && std::ranges::count(numbers, 0U) == 0;
}

void measure(const Shape& shape, Numbers numbers) {
  if (const char* seconds = std::getenv("CLIFF_SECONDS")) end_after(std::strtoul(seconds, nullptr, 10));
  restart_clock();
  shape.run(numbers);
  const double seconds = std::max(0.0, cpu_seconds() - clock_start);
  std::printf("%.6f %" PRIu64 "\n", seconds, reported_bytes.value_or(peak_bytes()));
}

}  // namespace

void restart_clock() { clock_start = cpu_seconds(); }
void report_bytes(uint64_t bytes) { reported_bytes = bytes; }

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "%s\n", what);
  std::fflush(stderr);
  std::_Exit(1);
}

}  // namespace cliffs

int main(int argc, char** argv) {
  std::vector<size_t> numbers;
  for (int i = 2; i < argc; ++i) numbers.push_back(static_cast<size_t>(std::strtoull(argv[i], nullptr, 10)));

  std::string usage = "usage: bench_cliffs SHAPE NUMBER..., with numbers above zero\n";
  for (const cliffs::Shape& shape : cliffs::all_shapes()) {
    if (argc > 1 && shape.name == argv[1] && cliffs::takes(shape, numbers)) {
      cliffs::measure(shape, numbers);
      return 0;
    }
    usage.append("  ").append(shape.name).append(" ").append(shape.parameters).append("\n");
  }
  std::fputs(usage.c_str(), stderr);
  return 2;
}
