// _NT_SYMBOL_PATH is a list of FOLDER, cache*STORE and srv*STORE*...*STORE, with semicolons between them. A
// store is a folder or a URL, and has each file at NAME/ID/NAME.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <fstream>
#include <random>
#include <sstream>

#include "common/terminal.h"
#include "common/text_file.h"
#include "symbols/finder.h"

namespace secheap {
namespace {

// Without the blanks and quotes around each part. An empty part is kept, even at the end.
std::vector<std::string> parts_of(std::string_view text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(std::string(text) + separator);
  for (std::string part; std::getline(stream, part, separator);) {
    part.erase(part.find_last_not_of(" \"") + 1);
    parts.push_back(part.erase(0, part.find_first_not_of(" \"")));
  }
  return parts;
}

bool is_url(const std::string& location) {
  const std::string lower = in_lower_case(location);
  return lower.starts_with("http://") || lower.starts_with("https://");
}

// A name comes from a stranger's event or module, and must not lead out of a store.
bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() < 256 && !name.starts_with("..") && !name.ends_with('.') &&
         !name.ends_with(' ') && name.find_first_of(R"(/\:*?"<>|)") == std::string_view::npos &&
         printable(name) == name;
}

std::string percent_encoded(std::string_view name) {
  std::string text;
  for (const char character : name) {
    const auto byte = static_cast<uint8_t>(character);
    const bool is_safe =
        byte < 0x80 && (std::isalnum(byte) != 0 || byte == '.' || byte == '-' || byte == '_');
    text += is_safe ? std::string(1, character) : fmt::format("%{:02X}", byte);
  }
  return text;
}

// A store spells the GUID or the time stamp in upper case, and the age or the size in lower case.
std::string store_key(std::string id) {
  for (size_t at = 0; at < std::min<size_t>(id.size(), id.size() > 32 ? 32 : 8); ++at)
    id[at] = static_cast<char>(std::toupper(id[at]));
  return id;
}

fs::path default_cache() {
  if (const auto folder = environment_variable("LOCALAPPDATA"))
    return to_path(*folder) / "SecHeap" / "symbols";
  const std::string folder = environment_variable("XDG_CACHE_HOME").value_or("");
  return (folder.empty() ? to_path(environment_variable("HOME").value_or("/")) / ".cache" : to_path(folder)) /
         "secheap" / "symbols";
}

// Stores are written on Windows, where the case of a name does not matter.
fs::path in_any_case(fs::path path, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    std::error_code error;
    fs::path next = path / to_path(name);
    if (fs::path::preferred_separator == '/' && !exists(next, error)) {
      for (fs::directory_iterator entry(path, error); entry != end(entry); entry.increment(error)) {
        if (in_lower_case(to_text(entry->path().filename())) == in_lower_case(name)) next = entry->path();
      }
    }
    path = next;
  }
  return path;
}

bool is_build(const fs::path& file, const std::string& id) {
  std::error_code unseen;
  return is_regular_file(file, unseen) && build_ids_in(file).contains(id);
}

std::optional<fs::path> find_in_folder(const fs::path& folder, const std::string& name,
                                       const std::string& id) {
  const std::string key = store_key(id);
  // A two-tier store groups names by their first two letters. The rest is where DbgHelp looks.
  for (const std::vector<std::string>& names : {std::vector{name, key, name},
                                                {name.substr(0, 2), name, key, name},
                                                {name},
                                                {std::string("dll"), name},
                                                {std::string("exe"), name},
                                                {"symbols", "dll", name},
                                                {"symbols", "exe", name}}) {
    if (fs::path file = in_any_case(folder, names); is_build(file, id)) return file;
  }
  return std::nullopt;
}

// Nothing if `write` gives false. A debugger that shares the cache never sees a partial or a wrong file.
template <class Write>
std::optional<fs::path> add_to_cache(const fs::path& cache, const std::string& name, const std::string& id,
                                     Write write) {
  std::error_code error;
  create_directories(cache, error);
  const fs::path partial = cache / fmt::format("{:08x}.partial", std::random_device()());
  if (!std::ofstream(partial)) throw std::runtime_error("cannot write to the cache '" + to_text(cache) + "'");
  try {
    std::optional<fs::path> file;
    if (write(partial)) {
      if (!is_build(partial, id)) throw std::runtime_error("its '" + name + "' is another build, or damaged");
      const fs::path tier = exists(cache / "index2.txt") ? cache / to_path(name.substr(0, 2)) : cache;
      file = tier / to_path(name) / store_key(id) / to_path(name);
      create_directories(file->parent_path());
      rename(partial, *file);
    }
    remove(partial, error);
    return file;
  } catch (const std::runtime_error&) {
    remove(partial, error);
    throw;
  }
}

fs::path cached_copy(const fs::path& file, const fs::path& cache, const std::string& name,
                     const std::string& id) {
  if (cache.empty()) return file;
  try {
    return *add_to_cache(cache, name, id, [&file](const fs::path& copy) {
      std::ofstream(copy, std::ios::binary) << std::ifstream(file, std::ios::binary).rdbuf();
      return true;
    });
  } catch (const std::runtime_error&) {
    return file;
  }
}

}  // namespace

SymbolPath::SymbolPath() {
  for (const char* variable : {"_NT_SYMBOL_PATH", "_NT_ALT_SYMBOL_PATH"}) {
    fs::path cache;
    for (const std::string& entry : parts_of(environment_variable(variable).value_or(""), ';')) {
      if (!entry.empty()) add(entry, cache);
    }
  }
}

// `cache` is that of the latest cache* entry, which serves all the entries after it.
void SymbolPath::add(std::string_view entry, fs::path& cache) {
  const std::vector<std::string> parts = parts_of(entry, '*');
  const std::string kind = parts.size() > 1 ? in_lower_case(parts[0]) : "";
  fs::path nearest = kind == "cache" ? "" : cache;
  // The second part of a symsrv* entry names a DLL.
  for (size_t index = kind.empty() ? 0 : kind == "symsrv" ? 2 : 1; index < parts.size(); ++index) {
    const std::string location = parts[index].empty() ? to_text(default_cache()) : parts[index];
    if (is_url(location) && nearest.empty()) {
      nearest = default_cache();
      places_.push_back({to_text(nearest), {}});
    }
    places_.push_back({location, nearest});
    if (!is_url(location) && (nearest.empty() || nearest == cache)) nearest = to_path(location);
  }
  if (kind == "cache") cache = nearest;
}

std::optional<fs::path> SymbolPath::fetch(Place& server, const std::string& name, const std::string& id) {
  const std::string url =
      fmt::format("{0}/{1}/{2}/{1}", server.location.substr(0, server.location.find_last_not_of('/') + 1),
                  percent_encoded(name), store_key(id));
  try {
    return add_to_cache(server.cache, name, id, [&url](const fs::path& file) { return download(url, file); });
  } catch (const std::runtime_error& error) {
    complain(fmt::format("warning: no symbols from the server '{}': {}", server.location, error.what()));
    server.location.clear();
    return std::nullopt;
  }
}

std::optional<fs::path> SymbolPath::find(const std::vector<std::string>& names,
                                         const std::vector<std::string>& served_names,
                                         const std::string& id) {
  for (Place& place : places_) {
    const bool is_server = is_url(place.location);
    for (const std::string& name : is_server ? served_names : names) {
      if (place.location.empty() || !is_plain_name(name)) continue;
      const auto file =
          is_server ? fetch(place, name, id) : find_in_folder(to_path(place.location), name, id);
      if (file) return is_server ? *file : cached_copy(*file, place.cache, name, id);
    }
  }
  return std::nullopt;
}

}  // namespace secheap
