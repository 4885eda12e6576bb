// Why a process has no record. A process keeps no reason of its own, so the present rules give the answer.
#include <sys/stat.h>
#include <unistd.h>

#include "common/records.h"
#include "linux/image.h"
#include "linux/processes.h"
#include "os/linux/policy_files.h"
#include "os/linux/system.h"
#include "rules/linux/root_files.h"

namespace secheap {
namespace {

bool has_library(uint32_t pid) {
  std::ifstream maps(proc_folder(pid) / "maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(kLibraryName) != std::string::npos) return true;
  }
  return false;
}

UnprotectedProcess by_the_rules(const LiveProcess& process, const rules::RulesInForce& in_force,
                                bool is_enabled) {
  switch (in_force.verdict_on(os::without_deletion_mark(process.image), process.key.pid == 1)) {
    case RuleVerdict::kBroken:
      return {process, "rules-ignored", std::string(os::kRuleFile) + " is ignored: " + in_force.flaw()};
    case RuleVerdict::kNoRule:
      return {process, "no-rule", "no rule matches the program, and the library was not asked for"};
    case RuleVerdict::kExcluded:
      return {process, "excluded", "a rule with the profile off matches the program"};
    case RuleVerdict::kSpared:
      return {process, "essential", "a * skips init, sudo, the package manager and secheap"};
    case RuleVerdict::kProtected:
      break;
  }
  if (!is_enabled) return {process, "not-enabled", "a rule matches, but needs 'secheap auto enable'"};
  if (os::is_switched_off())
    return {process, "disabled", "a rule matches, but " + std::string(os::kKillSwitch) + " exists"};
  return {process, "needs-restart", "a rule matches, but did not apply when the process started"};
}

UnprotectedProcess explain(const LiveProcess& process, const rules::RulesInForce& in_force, bool is_enabled) {
  const fs::path folder = proc_folder(process.key.pid);
  UnprotectedProcess denied{process, "access-denied", "you may not look into the process; use sudo", false};
  if (!std::ifstream(folder / "environ")) return denied;
  if (const Image image = inspect_code_file(folder / "exe"); !image.refusal.empty())
    return {process, "unsupported", "the program " + image.refusal};
  if (has_library(process.key.pid)) {
    ProcessMemory memory(process.key.pid);
    if (!memory.is_readable()) return denied;
    const uint64_t locator = memory.read_locator();
    if (locator == os::RecordLocator::kExcluded)
      return {process, "excluded", "the option children or exclude leaves the program out"};
    if (locator != os::RecordLocator::kIdle) {
      return {process, "unpublished",
              "the library is loaded, but has publish_status=off or another IPC namespace", false};
    }
  }
  if (std::error_code error; !equivalent(folder / "root/etc", "/etc", error))
    return {process, "other-root",
            "it has its own /etc, as in a container, so this machine's rules do not reach it"};
  return by_the_rules(process, in_force, is_enabled);
}

}  // namespace

std::vector<UnprotectedProcess> find_unprotected(const std::function<bool(const LiveProcess&)>& is_wanted) {
  const rules::RulesInForce in_force;
  const bool is_enabled = rules::preloading() == rules::Preloading::kOn;
  std::vector<UnprotectedProcess> found;
  for (const uint32_t pid : all_pids()) {
    // The kernel's threads and ended processes have no command line.
    if (pid == os::process_id() ||
        std::ifstream(proc_folder(pid) / "cmdline").peek() == std::ifstream::traits_type::eof())
      continue;
    if (const auto process = live_process(pid, 0); process && is_wanted(*process))
      found.push_back(explain(*process, in_force, is_enabled));
  }
  return found;
}

}  // namespace secheap
