#include "common/platform.h"

#include "windows/command_line.h"
#include "windows/win32.h"

namespace secheap {
namespace {

// The most that a path or a variable can hold, with its NUL.
constexpr DWORD kLongestText = 32768;

}  // namespace

std::vector<std::string> command_arguments(int /*argc*/, char** /*argv*/) {
  const std::vector<Word> words = split_command_line(GetCommandLineW());
  std::vector<std::string> arguments;
  for (size_t i = 1; i < words.size(); ++i) arguments.push_back(to_utf8(words[i].text));
  return arguments;
}

std::optional<std::string> environment_variable(const std::string& name) {
  const std::wstring wide_name = to_wide(name);
  std::wstring value(GetEnvironmentVariableW(wide_name.c_str(), nullptr, 0), L'\0');
  if (value.empty()) return std::nullopt;
  value.resize(GetEnvironmentVariableW(wide_name.c_str(), value.data(), static_cast<DWORD>(value.size())));
  return to_utf8(value);
}

std::filesystem::path to_path(std::string_view text) { return to_wide(text); }
std::string to_text(const std::filesystem::path& path) { return to_utf8(path.native()); }

std::filesystem::path own_path() {
  std::wstring path(kLongestText, L'\0');
  path.resize(GetModuleFileNameW(nullptr, path.data(), kLongestText));
  if (path.empty()) throw_last_error("cannot find SecHeap's own folder");
  if ((GetFileAttributesW(path.c_str()) & FILE_ATTRIBUTE_REPARSE_POINT) == 0) return path;

  // A package manager may have put a link to the command on the PATH.
  const Handle file(CreateFileW(path.c_str(), 0, FILE_SHARE_READ, nullptr, OPEN_EXISTING, 0, nullptr));
  std::wstring target(kLongestText, L'\0');
  target.resize(GetFinalPathNameByHandleW(file.get(), target.data(), kLongestText, 0));
  if (target.starts_with(LR"(\\?\UNC\)")) return L'\\' + target.substr(7);
  return target.empty() ? path : target.substr(4);
}

bool write_stream(Stream stream, std::string_view text) {
  HANDLE handle = GetStdHandle(stream == Stream::kOutput ? STD_OUTPUT_HANDLE : STD_ERROR_HANDLE);
  DWORD written = 0;
  if (text.empty()) return true;
  if (DWORD mode = 0; GetConsoleMode(handle, &mode)) {
    const std::wstring wide = to_wide(text);
    return WriteConsoleW(handle, wide.data(), static_cast<DWORD>(wide.size()), &written, nullptr) != 0;
  }
  return WriteFile(handle, text.data(), static_cast<DWORD>(text.size()), &written, nullptr) &&
         written == text.size();
}

}  // namespace secheap
