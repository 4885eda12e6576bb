// The machine's rules. rules/linux and rules/windows each provide all that follows.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "command.h"
#include "rules/rule.h"

namespace secheap::rules {

// Changes are made to a copy, until commit().
class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  [[nodiscard]] virtual std::vector<Rule> rules() const = 0;
  // "ok", or what keeps the rule from working. docs/rules.md lists the words.
  [[nodiscard]] virtual std::string_view health(const Rule& rule) = 0;
  // Files that keep all rules from working, and that commit() writes anew.
  [[nodiscard]] virtual std::vector<std::filesystem::path> damaged_files() const { return {}; }
  // Prints what an administrator should know of the machine, and of these rules.
  virtual void warn_about(const std::vector<Rule>& added) = 0;

  // Each returns whether it changed anything. put() throws if the program can have no such rule.
  virtual bool put(const Rule& rule) = 0;
  virtual bool remove(const std::filesystem::path& program) = 0;
  virtual void remove_all() = 0;

  // Writes all of the changes, or throws and leaves none.
  virtual void commit() = 0;
};

// The first two need no rights. kReplace and kClear do not need the present rules to be readable.
enum class Purpose { kList, kCheck, kChange, kReplace, kRemove, kClear };

// Throws if the caller may not do that.
std::unique_ptr<Store> open_store(Purpose purpose);

// What a rule file's "path" names. Nothing unless that is a full path.
std::optional<std::filesystem::path> full_path_in(const std::string& text);
// As the system names a running program's file.
std::filesystem::path normal_path(const std::filesystem::path& path);
// The same for two normal paths that name one file.
std::string key_of(const std::filesystem::path& program);

// The commands of `auto` that only this system has.
std::vector<Command> own_commands();
// The group `auto` and all of its commands. The systems share this one.
std::vector<Command> commands();

}  // namespace secheap::rules
