#pragma once

#include <filesystem>
#include <string>

namespace secheap::rules {

struct Rule {
  std::filesystem::path path;  // The program's full path.
  std::string options;         // As options_to_text() writes them.
};

}  // namespace secheap::rules
