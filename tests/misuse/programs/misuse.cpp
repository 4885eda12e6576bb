// Performs a misuse from the table, under whichever allocator this process has.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "selftest/misuses.h"

namespace {

using namespace secheap::selftest;

constexpr char kUsage[] =
    "usage: misuse NAME SIZE          exits 0 if nothing stopped it\n"
    "       misuse --list             prints NAME SIZE for each misuse of the table, at each size\n"
    "       misuse --twins SIZE...    performs every harmless twin\n";

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string first = words.empty() ? "" : words[0];
  if (first == "--list") {
    for (const Misuse& misuse : all_misuses()) {
      for (const size_t size : kSizes)
        std::printf("%s %s\n", std::string(misuse.name).c_str(), std::to_string(size).c_str());
    }
  } else if (first == "--twins") {
    for (size_t at = 1; at < words.size(); ++at) {
      const size_t size = std::stoul(words[at]);
      for (const Misuse& misuse : all_misuses()) {
        if (size <= misuse.largest) misuse.perform(size, Twin::kHarmless);
      }
    }
  } else if (const Misuse* misuse = find_misuse(first); misuse != nullptr && words.size() == 2) {
    misuse->perform(std::stoul(words[1]), Twin::kFaulty);
  } else {
    std::fputs(kUsage, stderr);
    return 2;
  }
}
