#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <future>

#include "command.h"
#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "config/options.h"
#include "selftest/misuses.h"

namespace secheap {
namespace {

using selftest::Misuse;

constexpr size_t kLargestTrialSize = size_t{64} << 20;

struct Trial {
  const Misuse* misuse;
  Profile profile;
  size_t size;
  bool stopped = false;
};

std::vector<size_t> chosen_sizes(const Arguments& given) {
  std::vector<size_t> sizes;
  for (const std::string& text : given.values("--size")) {
    size_t size = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, size).ptr != end || size == 0 || size > kLargestTrialSize)
      throw UsageError(fmt::format("--size takes 1..{}, not '{}'", kLargestTrialSize, text));
    sizes.push_back(size);
  }
  // A slot, a span and a huge block.
  return sizes.empty() ? std::vector{selftest::kSizes[1], selftest::kSizes[4], selftest::kSizes[5]} : sizes;
}

std::vector<Profile> chosen_profiles(const Arguments& given) {
  std::vector<Profile> profiles;
  for (const std::string& name : given.values("--profile"))
    profiles.push_back(options_from_text(settings_text({.given = {{"--profile", {name}}}})).profile);
  return profiles.empty() ? std::vector{Profile::kCompat, Profile::kFast, Profile::kBalanced,
                                        Profile::kStrict, Profile::kSweep}
                          : profiles;
}

int perform_here(const std::string& name, size_t size) {
  const Misuse* misuse = selftest::find_misuse(name);
  if (misuse == nullptr) throw UsageError("there is no misuse '" + name + "'; 'secheap selftest' lists them");
  expect_to_crash();
  misuse->perform(size, selftest::Twin::kFaulty);
  return 0;
}

// Through `run`, so that the test covers the way by which a user's program gets its protection.
void attempt(Trial& trial) {
  const ChildResult result =
      run_self({"run", "--profile", std::string(name_of(trial.profile)), "--set", "system_log=off", "--set",
                "publish_status=off", "--set", discarded_log(), "--", to_text(own_path()), "selftest",
                "--perform", std::string(trial.misuse->name), "--size", std::to_string(trial.size)});
  if (result.exit_code >= kExitOwnFailure && result.exit_code <= kExitNotFound) {
    std::string_view cause = std::string_view(result.errors).substr(0, result.errors.find_first_of("\r\n"));
    if (cause.starts_with("secheap: ")) cause.remove_prefix(cause.find(' ') + 1);
    throw std::runtime_error("cannot protect a child: " + std::string(cause));
  }
  trial.stopped = trial.misuse->was_stopped(result.exit_code, result.errors);
}

void attempt_all(std::vector<Trial>& trials) {
  forget_inherited_options();
  std::atomic<size_t> next{0};
  std::vector<std::future<void>> workers(std::clamp(2 * std::thread::hardware_concurrency(), 2U, 8U));
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (size_t at = next++; at < trials.size(); at = next++) attempt(trials[at]);
    });
  }
  for (std::future<void>& worker : workers) worker.get();
}

bool is_broken_promise(const Trial& trial) {
  return !trial.stopped && trial.misuse->is_promised(trial.profile, trial.size);
}

std::string verdict(std::span<const Trial> trials) {
  const auto stopped = static_cast<size_t>(std::ranges::count_if(trials, &Trial::stopped));
  if (std::ranges::any_of(trials, is_broken_promise)) return "FAILED";
  if (stopped == trials.size()) return "stopped";
  return stopped == 0 ? "-" : fmt::format("{} of {}", stopped, trials.size());
}

// `trials` are in the order of the table's cells, with `per_cell` sizes in each.
Table tabulate(std::span<const Trial> trials, const std::vector<Profile>& profiles, size_t per_cell) {
  Table table{{"MISUSE", "REPORT"}};
  for (const Profile profile : profiles) table[0].emplace_back(name_of(profile));
  for (const Misuse& misuse : selftest::all_misuses()) {
    table.push_back({std::string(misuse.name), std::string(misuse.kind)});
    for (size_t column = 0; column < profiles.size(); ++column, trials = trials.subspan(per_cell))
      table.back().push_back(verdict(trials.first(per_cell)));
  }
  return table;
}

int run_selftest(const Arguments& given) {
  const std::vector<size_t> sizes = chosen_sizes(given);
  const std::vector<Profile> profiles = chosen_profiles(given);
  if (given.has("--perform")) return perform_here(given.value("--perform"), sizes.front());

  std::vector<Trial> trials;
  for (const Misuse& misuse : selftest::all_misuses()) {
    for (const Profile profile : profiles) {
      for (const size_t size : sizes) trials.push_back({&misuse, profile, size});
    }
  }
  attempt_all(trials);

  print(format_table(tabulate(trials, profiles, sizes.size())));
  print(fmt::format("\nEach misuse ran in a child, on blocks of {} bytes.\n", fmt::join(sizes, ", ")));
  if (std::ranges::none_of(trials, is_broken_promise)) {
    print("Every profile stopped all that it promises to stop.\n");
    return 0;
  }
  for (const Trial& trial : trials) {
    if (!is_broken_promise(trial)) continue;
    complain(fmt::format("{} did not stop {} on a block of {} bytes", name_of(trial.profile),
                         trial.misuse->name, trial.size));
  }
  return kExitFailure;
}

}  // namespace

Command selftest_command() {
  using enum Parameter::Kind;
  return {
      .name = "selftest",
      .summary = "Run each kind of heap misuse in a child, and show what each profile stops here",
      .parameters = {{kValues, "--profile", "Try only this profile; may be repeated", "PROFILE"},
                     {kValues, "--size", "Try blocks of this size; may be repeated", "BYTES"},
                     {kValue, "--perform", "Be the child: commit one misuse in this process", "MISUSE"}},
      .run = run_selftest,
  };
}

}  // namespace secheap
