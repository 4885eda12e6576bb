#include "os/windows/objects.h"

#include "os/output.h"

namespace secheap::os {

void write_utf8(TextWriter& out, std::wstring_view text) {
  while (!text.empty()) {
    const int units = IS_HIGH_SURROGATE(text[0]) && text.size() > 1 ? 2 : 1;
    char bytes[6];
    const int size =
        WideCharToMultiByte(CP_UTF8, 0, &text.front(), units, bytes, sizeof bytes, nullptr, nullptr);
    out << std::string_view(bytes, static_cast<size_t>(size));
    text.remove_prefix(static_cast<size_t>(units));
  }
}

size_t to_wide(std::string_view text, wchar_t* wide, size_t capacity) {
  const int length = MultiByteToWideChar(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), wide,
                                         static_cast<int>(capacity - 1));
  wide[length] = L'\0';
  return static_cast<size_t>(length);
}

bool write_all(HANDLE file, std::string_view text) {
  DWORD written = 0;
  return WriteFile(file, text.data(), static_cast<DWORD>(text.size()), &written, nullptr) != FALSE &&
         written == text.size();
}

void write_error(std::string_view text) {
  const KeepLastError keep;
  if (HANDLE file = find_standard_error()) write_all(file, text);
}

}  // namespace secheap::os
