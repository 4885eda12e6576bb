// The machine's rules, as Image File Execution Options.
// Under the key of a file name with UseFilter=1, Windows takes the first subkey whose FilterFullPath is the
// program's path, and then reads that subkey alone.
#include <algorithm>

#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "inject/files.h"
#include "rules/rule.h"
#include "rules/windows/database.h"
#include "rules/windows/program.h"
#include "rules/windows/registry.h"
#include "windows/command_line.h"
#include "windows/program_file.h"
#include "windows/win32.h"

namespace secheap::rules {
namespace {

constexpr wchar_t kIfeoPath[] =
    LR"(Software\Microsoft\Windows NT\CurrentVersion\Image File Execution Options)";
constexpr wchar_t kDebugger[] = L"Debugger";
constexpr wchar_t kFilterFullPath[] = L"FilterFullPath";
constexpr wchar_t kUseFilter[] = L"UseFilter";

// Empty unless the key's Debugger is a stub of SecHeap's.
fs::path stub_in(const Key& key) {
  const std::vector<Word> words = split_command_line(key.text(kDebugger));
  return !words.empty() && inject::is_stub(fs::path(words[0].text).filename().native()) ? words[0].text : L"";
}

bool has_other_debugger(const Key& key) { return !key.text(kDebugger).empty() && stub_in(key).empty(); }

// The name of the subkey for this path, or empty.
std::wstring filter_for(const Key& image, const fs::path& program) {
  for (const auto& [name, filter] : image.children) {
    if (same_name(filter.text(kFilterFullPath), program.native())) return name;
  }
  return {};
}

bool is_filter(const Key& key) { return key.is_hidden || key.values.contains(kFilterFullPath); }

bool has_filters(const Key& image) {
  return std::ranges::any_of(image.children, [](const auto& child) { return is_filter(child.second); });
}

bool have_same_effect(const std::string& a, const std::string& b) {
  return a == b || options_to_text(under_policy(a).options) == options_to_text(under_policy(b).options);
}

void require_room(const Key& image, const fs::path& program) {
  const Key* filter = image.find(filter_for(image, program));
  for (const Key* key : {&image, filter}) {
    if (key != nullptr && has_other_debugger(*key)) {
      refuse(program, "it already has another debugger, " + to_utf8(key->text(kDebugger)));
    }
  }
  if (image.is_hidden) refuse(program, "access to its Image File Execution Options is denied");
  if (image.number(kUseFilter) == 0 && (image.values.contains(kUseFilter) || has_filters(image))) {
    refuse(program, "another product keeps UseFilter off for its file name, and SecHeap will not turn it on");
  }
}

// Exploit Protection keeps a program's creation policy here, four bits to a mitigation. The lowest turns it
// on.
bool forbids_hook(const Key& filter) {
  constexpr uint64_t kNoDynamicCodeOrOnlySignedDlls = uint64_t{1} << 36 | uint64_t{1} << 44;
  uint64_t policy = 0;
  if (const auto found = filter.values.find(L"MitigationOptions");
      found != filter.values.end() && found->second.type != REG_SZ)
    found->second.bytes.copy(reinterpret_cast<char*>(&policy), sizeof policy);
  return (policy & kNoDynamicCodeOrOnlySignedDlls) != 0;
}

// The stub is a 64-bit program, and reaches a 32-bit one through the helper.
bool lacks_dll(const fs::path& program, const fs::path& stub) {
  const auto bitness = ProgramFile(program).is_32_bit() ? inject::Bitness::k32 : inject::Bitness::k64;
  const inject::Path own = inject::Path::from(stub.native());
  inject::DllFeatures features;
  return check_dll(own.sibling(dll_name(bitness)), bitness, features) != inject::Error::kNone ||
         (bitness == inject::Bitness::k32 && !ProgramFile(own.sibling(helper_name(bitness)).view()));
}

void erase_if_empty(Key& parent, const std::wstring& name) {
  if (const Key* child = parent.find(name); child != nullptr && child->empty()) parent.children.erase(name);
}

// Takes out the values that are still as SecHeap wrote them.
void clear_filter(Key& filter, const Key& written) {
  const size_t others = std::ranges::count_if(filter.values, [&](const auto& value) {
    return !written.values.contains(value.first) || written.values.at(value.first) != value.second;
  });
  const bool has_stub = !stub_in(filter).empty();
  // Another product has made the filter its own too, and relies on the path and the copied settings.
  const bool is_shared = others > (has_stub && filter.text(kDebugger) != written.text(kDebugger) ? 1U : 0U);
  if (has_stub) filter.values.erase(kDebugger);
  if (is_shared) return;
  for (const auto& [name, value] : written.values) filter.values.erase(name);
}

// Restores the subkeys that were to change. Others may have been changed meanwhile by their own products.
void undo(const std::wstring& path, const Key& original, const Key& wanted) {
  const Key actual = read_key(path);
  Key restored = actual;
  for (const auto& [name, child] : wanted.children) {
    if (!original.children.contains(name)) restored.children.erase(name);
  }
  for (const auto& [name, child] : original.children) {
    if (wanted.find(name) == nullptr || *wanted.find(name) != child) restored.children[name] = child;
  }
  write_difference(path, actual, restored);
}

class Ifeo final : public Store {
 public:
  explicit Ifeo(fs::path stub_folder)
      : stub_folder_(std::move(stub_folder)),
        stored_{read_key(kIfeoPath), read_key(kDatabasePath)},
        now_(stored_) {}

  [[nodiscard]] std::vector<Rule> rules() const override;
  [[nodiscard]] std::string_view health(const Rule& rule) override;
  void warn_about(const std::vector<Rule>& added) override;
  // Throws, and changes nothing, if the rule would disturb another product's values.
  bool put(const Rule& wanted) override;
  bool remove(const fs::path& program) override;
  // Also clears any Debugger value that names a stub, whatever the database says.
  void remove_all() override;
  void commit() override;

 private:
  struct State {
    Key ifeo;
    Key database;

    bool operator==(const State&) const = default;
  };

  Ifeo(fs::path stub_folder, State part) : stub_folder_(std::move(stub_folder)), now_(std::move(part)) {}

  // All that a change to one program's rule reads or writes. Copying or comparing the whole for each rule
  // would take quadratic time.
  [[nodiscard]] State part_for(const fs::path& program) const;
  void write_rule(const Rule& rule, const std::wstring& debugger);
  void erase_rule(const fs::path& program);
  Key& claim_image(const std::wstring& name);
  void release_image(const std::wstring& name);

  fs::path stub_folder_;
  State stored_;
  State now_;
};

std::vector<Rule> Ifeo::rules() const {
  std::vector<Rule> rules;
  if (const Key* entries = now_.database.find(L"Rules")) {
    for (const auto& [id, entry] : entries->children) rules.push_back(from_entry(entry));
  }
  std::ranges::sort(rules, IgnoringCase(), [](const Rule& rule) { return rule.path.native(); });
  return rules;
}

std::string_view Ifeo::health(const Rule& rule) {
  const Key* image = now_.ifeo.find(rule.path.filename());
  const Key* filter = image != nullptr ? image->find(filter_for(*image, rule.path)) : nullptr;
  if (filter != nullptr && has_other_debugger(*filter)) return "other-debugger";
  if (filter == nullptr || stub_in(*filter).empty() || image->number(kUseFilter) == 0) return "removed";
  std::error_code ignored;
  if (!exists(stub_in(*filter), ignored)) return "stub-missing";
  if (!exists(rule.path, ignored)) return "program-missing";
  if (!conflict_with_stub(rule.path).empty()) return "breaks-start";
  const bool starts_plainly = is_disabled() || is_excluded_by_policy(rule.path);
  if (restores_imports(rule.path) || (starts_plainly && starts_sandbox(rule.path))) return "breaks-tabs";
  if (starts_plainly) return is_disabled() ? "disabled" : "excluded";
  if (has_other_debugger(*image)) return "other-debugger";
  if (forbids_hook(*filter)) return "blocked";
  if (lacks_dll(rule.path, stub_in(*filter))) return "dll-missing";
  try {
    Ifeo renewed(stub_in(*filter).parent_path(), part_for(rule.path));
    if (!renewed.put(rule)) return "ok";
  } catch (const std::runtime_error&) {
    // The program is no longer one that can have a rule.
  }
  return "stale";
}

Ifeo::State Ifeo::part_for(const fs::path& program) const {
  const std::wstring name = program.filename();
  const std::wstring id = id_of(program);
  State part;
  for (const auto& [list, key] : {std::pair{L"Rules", id}, {L"Images", name}}) {
    const Key* all = now_.database.find(list);
    if (const Key* own = all != nullptr ? all->find(key) : nullptr)
      part.database.children[list].children[key] = *own;
  }
  const Key* image = now_.ifeo.find(name);
  if (image == nullptr) return part;
  Key& copy = part.ifeo.children[name] = {.values = image->values, .is_hidden = image->is_hidden};
  const std::wstring filter = filter_for(*image, program);
  // Of the other filters it matters only whether there is one.
  const auto other = std::ranges::find_if(image->children, [&](const auto& child) {
    return is_filter(child.second) && !same_name(child.first, filter) && !same_name(child.first, id);
  });
  for (const std::wstring& child : {filter, id, other != image->children.end() ? other->first : id}) {
    if (const Key* found = image->find(child)) copy.children[child] = *found;
  }
  return part;
}

void Ifeo::warn_about(const std::vector<Rule>& added) {
  for (const std::string& message : under_policy({}).invalid_settings) complain("warning: " + message);
  if (is_disabled()) complain("warning: no rule applies while the policy Disabled is on");
  for (const Rule& rule : added) {
    if (!starts_sandbox(rule.path)) continue;
    complain("warning: '" + to_text(rule.path) +
             "' seems to start its own file in a sandbox, which works under a rule only while its main "
             "process is protected. "
             "Restart it if it is open, and remove this rule before you set Disabled=1");
  }
}

bool Ifeo::put(const Rule& wanted) {
  Rule rule = wanted;
  if (rule.excludes)
    refuse(rule.path,
           "the profile off exists only on Linux; on Windows leave the rule out, or use the policy "
           "Exclusions");
  const State before = part_for(rule.path);
  const std::string options = rule.options;
  const std::wstring id = id_of(rule.path);
  // Another letter case is no change, and nor are other words for the same settings.
  if (const Key* entries = before.database.find(L"Rules")) {
    const Rule known = from_entry(entries->children.at(id));
    if (same_name(known.path.native(), rule.path.native())) rule.path = known.path;
    if (have_same_effect(known.options, options)) rule.options = known.options;
  }
  const std::wstring debugger = debugger_for(rule.path, stub_folder_);
  Ifeo trial(stub_folder_, before);
  trial.write_rule(rule, debugger);
  const bool changes = trial.now_ != before;
  if (changes || rule.options != options) write_rule({rule.path, options}, debugger);
  return changes;
}

void Ifeo::write_rule(const Rule& rule, const std::wstring& debugger) {
  const std::wstring id = id_of(rule.path);
  const std::wstring name = rule.path.filename();
  erase_rule(rule.path);
  if (const Key* image = now_.ifeo.find(name)) require_room(*image, rule.path);
  Key& image = claim_image(name);

  Key written;
  std::wstring filter = filter_for(image, rule.path);
  if (filter.empty()) {
    // A new filter would hide the mitigations and other settings that the program has by its name.
    filter = id;
    written.values = image.values;
    written.values.erase(kUseFilter);
    written.values[kFilterFullPath] = Value::of(rule.path.native());
  }
  written.values[kDebugger] = Value::of(debugger);
  for (const auto& [value_name, value] : written.values) image.children[filter].values[value_name] = value;

  Key entry = to_entry(rule);
  entry.children[L"Written"] = written;
  now_.database.children[L"Rules"].children[id] = entry;
}

bool Ifeo::remove(const fs::path& program) {
  const State before = part_for(program);
  erase_rule(program);
  return part_for(program) != before;
}

void Ifeo::erase_rule(const fs::path& program) {
  const std::wstring name = program.filename();
  const std::wstring id = id_of(program);
  Key& entries = now_.database.children[L"Rules"];
  const Key written = entries.children[id].children[L"Written"];
  entries.children.erase(id);
  erase_if_empty(now_.database, L"Rules");

  if (now_.ifeo.children.contains(name)) {
    Key& image = now_.ifeo.children[name];
    for (const std::wstring& filter : {filter_for(image, program), id}) {
      if (!image.children.contains(filter)) continue;
      clear_filter(image.children[filter], written);
      erase_if_empty(image, filter);
    }
  }
  release_image(name);
}

void Ifeo::remove_all() {
  if (const Key* found = now_.database.find(L"Rules")) {
    const Key entries = *found;
    for (const auto& [id, entry] : entries.children) erase_rule(entry.text(L"Path"));
  }
  for (auto& [name, image] : now_.ifeo.children) {
    if (!stub_in(image).empty()) image.values.erase(kDebugger);
    for (auto& [id, filter] : image.children) {
      if (!stub_in(filter).empty()) filter.values.erase(kDebugger);
    }
    std::erase_if(image.children, [](const auto& child) {
      const Key& filter = child.second;
      return child.first.starts_with(L"SecHeap-") && filter.values.size() == 1 && filter.children.empty() &&
             filter.values.contains(kFilterFullPath);
    });
  }
  now_.database.children.erase(L"Rules");
  now_.database.children.erase(L"Images");
}

Key& Ifeo::claim_image(const std::wstring& name) {
  const auto note = [&](const wchar_t* what) {
    now_.database.children[L"Images"].children[name].values[what] = Value::of(DWORD{1});
  };
  if (!now_.ifeo.children.contains(name)) note(L"MadeKey");
  Key& image = now_.ifeo.children[name];
  if (image.values.emplace(kUseFilter, Value::of(DWORD{1})).second) note(L"MadeUseFilter");
  return image;
}

// UseFilter stays for as long as any filter needs it, whoever's that is.
void Ifeo::release_image(const std::wstring& name) {
  const auto image = now_.ifeo.children.find(name);
  if (image != now_.ifeo.children.end() && has_filters(image->second)) return;
  Key& notes = now_.database.children[L"Images"];
  if (image != now_.ifeo.children.end()) {
    if (notes.children[name].number(L"MadeUseFilter") != 0) image->second.values.erase(kUseFilter);
    if (notes.children[name].number(L"MadeKey") != 0) erase_if_empty(now_.ifeo, name);
  }
  notes.children.erase(name);
  erase_if_empty(now_.database, L"Images");
}

void Ifeo::commit() {
  try {
    write_difference(kDatabasePath, stored_.database, now_.database);
    write_difference(kIfeoPath, stored_.ifeo, now_.ifeo);
  } catch (const std::runtime_error&) {
    undo(kIfeoPath, stored_.ifeo, now_.ifeo);
    undo(kDatabasePath, stored_.database, now_.database);
    throw;
  }
  if (now_.database.empty()) RegDeleteKeyW(HKEY_LOCAL_MACHINE, kDatabasePath);
}

}  // namespace

std::unique_ptr<Store> open_store(Purpose purpose) {
  if (purpose > Purpose::kCheck) require_administrator();
  const fs::path folder = normal_path(own_path()).parent_path();
  if (purpose == Purpose::kChange || purpose == Purpose::kReplace) require_safe_install(folder);
  return std::make_unique<Ifeo>(folder);
}

}  // namespace secheap::rules
