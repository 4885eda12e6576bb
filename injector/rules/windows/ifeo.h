// The machine's rules, as Image File Execution Options. Changes are made to a copy, until commit().
#pragma once

#include <string_view>
#include <vector>

#include "rules/rule.h"
#include "rules/windows/registry.h"

namespace secheap::rules {

class Ifeo {
 public:
  Ifeo();

  [[nodiscard]] std::vector<Rule> rules() const;
  // "ok", or what keeps the rule from working. docs/rules.md lists the words.
  [[nodiscard]] std::string_view health(const Rule& rule) const;

  // Each returns whether it changed anything. put() throws, and changes nothing, if the rule would disturb
  // another product's values.
  bool put(Rule rule, const std::filesystem::path& stub_folder);
  bool remove(const std::filesystem::path& program);
  // Also clears any Debugger value that names a stub, whatever the database says.
  void remove_all();

  // Writes all of the changes, or throws and leaves none.
  void commit() const;

 private:
  struct State {
    Key ifeo;
    Key database;

    bool operator==(const State&) const = default;
  };

  explicit Ifeo(State part) : now_(std::move(part)) {}

  // All that a change to one program's rule reads or writes. Copying or comparing the whole for each rule
  // would take quadratic time.
  [[nodiscard]] State part_for(const std::filesystem::path& program) const;
  void write_rule(const Rule& rule, const std::wstring& debugger);
  void erase_rule(const std::filesystem::path& program);
  Key& claim_image(const std::wstring& name);
  void release_image(const std::wstring& name);

  State stored_;
  State now_;
};

}  // namespace secheap::rules
