#include "config/options.h"
#include "commands/commands.h"
#include "common/terminal.h"

namespace secheap {
namespace {

int list_options(const Arguments& /*arguments*/) {
  Table table{{"OPTION"}};
  for (const std::string_view profile : find_option("profile")->choices) table[0].emplace_back(profile);
  table[0].emplace_back("MEANING");

  for (const OptionSpec& spec : option_table()) {
    std::vector<std::string>& row = table.emplace_back();
    row.emplace_back(spec.name);
    for (size_t profile = 0; profile < kProfileCount; ++profile) {
      Text<kTextOptionCapacity> value;
      write_value(value, options_for(static_cast<Profile>(profile)), spec);
      row.emplace_back(value.size() == 0 ? "-" : value.view());
    }
    Text<512> meaning;
    write_syntax(meaning << spec.meaning << " [", spec);
    row.emplace_back((meaning << ']').view());
  }
  print(format_table(table));
  return 0;
}

}  // namespace

Command options_command() {
  return {
      .name = "options",
      .summary = "List each option, with its value in each profile and its meaning",
      .run = list_options,
  };
}

}  // namespace secheap
