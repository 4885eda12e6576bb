// The files that every starting program reads, and only root writes: the rules and /etc/ld.so.preload.
#pragma once

#include <string>
#include <string_view>

#include "common/platform.h"
#include "config/rule_match.h"
#include "os/linux/file.h"

namespace secheap::rules {

// Throws unless the caller is root.
void require_root();

bool is_policy_folder_trusted();

// Throws unless the caller is root. Makes /etc/secheap if need be, and keeps other commands waiting for as
// long as the result lives.
os::File lock_policy();

// Whatever the umask.
void make_public_folders(const fs::path& folder);

// A reader sees the old contents or the new, also after a crash.
void replace_file(const fs::path& file, std::string_view contents);
void replace_link(const fs::path& link, const fs::path& target);

// The rules as a starting program would find them.
class RulesInForce {
 public:
  RulesInForce();

  [[nodiscard]] RuleVerdict verdict_on(const fs::path& program, bool is_init = false) const;
  // Why the library takes no rule from the file. Empty if it does, or if there is none.
  [[nodiscard]] const std::string& flaw() const { return flaw_; }
  [[nodiscard]] bool is_trusted() const { return is_trusted_; }

 private:
  std::string text_;
  std::string flaw_;
  bool is_trusted_ = true;
};

// SecHeap's entry in /etc/ld.so.preload. Every loader on the machine reads that file. Where there is a 32-bit
// one, the entry holds $LIB: a 64-bit loader finds the library by it, and a 32-bit one an empty library.
inline constexpr char kPreloadList[] = "/etc/ld.so.preload";

enum class Preloading {
  kOff,
  kOn,
  kDamaged,  // It was turned on, but the entry or the library that it leads to has gone.
};

Preloading preloading();

// Each returns whether it changed anything. The caller holds the lock.
bool enable_preloading();
bool disable_preloading();

}  // namespace secheap::rules
