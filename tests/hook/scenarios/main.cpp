#include <cstdio>

#include "hook/scenarios/scenario.h"
#include "support/paths.h"

namespace secheap::test {
namespace {

auto& scenarios() {
  static std::map<std::string, void (*)(const Arguments&)> all;
  return all;
}

}  // namespace

bool add_scenario(const char* name, void (*run)(const Arguments&)) noexcept {
  return scenarios().emplace(name, run).second;
}

void require(bool holds, const char* condition, int line) {
  if (holds) return;
  std::printf("line %d: %s is false\n", line, condition);
  std::fflush(stdout);
  TerminateProcess(GetCurrentProcess(), 1);
}

HMODULE load_hook() {
  HMODULE hook = LoadLibraryW((dist_dir() / "windows" / kHookName).c_str());
  REQUIRE(hook != nullptr);
  return hook;
}

}  // namespace secheap::test

int main(int argc, char** argv) {
  using namespace secheap::test;
  SetErrorMode(SEM_NOGPFAULTERRORBOX);
  Arguments words(argv + 1, argv + argc);
  if (std::erase(words, "--load-hook") != 0) load_hook();
  REQUIRE(!words.empty() && scenarios().contains(words[0]));
  scenarios()[words[0]](Arguments(words.begin() + 1, words.end()));
  return 0;
}
