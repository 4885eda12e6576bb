// Symbol servers through WinHTTP.
#include "windows/win32.h"
// After windows.h.
#include <winhttp.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "symbols/finder.h"
#include "symbols/readers.h"

#define SECHEAP_WINHTTP(name) SECHEAP_LATE_IMPORT(L"winhttp.dll", name)

namespace secheap {
namespace {

// The system's table of messages has none of WinHTTP's.
[[noreturn]] void throw_http_error() {
  const DWORD error = GetLastError();
  if (error == ERROR_WINHTTP_TIMEOUT || error == WSAETIMEDOUT)
    throw std::runtime_error("it does not answer in time");
  const char* cause = error == ERROR_WINHTTP_NAME_NOT_RESOLVED ? "its name is not known"
                      : error == ERROR_WINHTTP_CANNOT_CONNECT  ? "cannot connect to it"
                      : error == ERROR_WINHTTP_SECURE_FAILURE  ? "its certificate is not trusted"
                                                               : "the request failed";
  throw_error(cause, error);
}

auto own_internet(HINTERNET handle) {
  if (handle == nullptr) throw_http_error();
  const auto close = [](HINTERNET owned) { SECHEAP_WINHTTP(WinHttpCloseHandle)(owned); };
  return std::unique_ptr<void, decltype(close)>(handle, close);
}

void save_response(HINTERNET request, const fs::path& file) {
  const auto wait = SECHEAP_WINHTTP(WinHttpQueryDataAvailable);
  const auto read = SECHEAP_WINHTTP(WinHttpReadData);
  const ULONGLONG start = GetTickCount64();
  std::ofstream output(file, std::ios::binary);
  char chunk[8192];
  for (ULONGLONG total = 0;;) {
    DWORD size = 0;
    if (!wait(request, &size)) throw_http_error();
    if (size == 0) return;
    if (!read(request, chunk, std::min<DWORD>(size, sizeof chunk), &size)) throw_http_error();
    if (!output.write(chunk, size)) throw std::runtime_error("cannot write to '" + to_text(file) + "'");
    total += size;
    // Less than a KiB a second is as good as silence.
    const ULONGLONG seconds = (GetTickCount64() - start) / 1000;
    if (seconds > kDownloadSeconds || seconds > kSilentSeconds + total / 1024)
      throw std::runtime_error("it does not answer in time");
  }
}

}  // namespace

bool download(const std::string& url, const fs::path& file) {
  if (SECHEAP_WINHTTP(WinHttpOpen) == nullptr) throw std::runtime_error("this system has no WinHTTP");
  const std::wstring wide = to_wide(url);
  URL_COMPONENTS parts{};
  parts.dwStructSize = sizeof parts;
  parts.dwHostNameLength = parts.dwUrlPathLength = MAXDWORD;
  if (!SECHEAP_WINHTTP(WinHttpCrackUrl)(wide.c_str(), 0, 0, &parts))
    throw std::runtime_error("it is no valid URL");
  const std::wstring host(parts.lpszHostName, parts.dwHostNameLength);

  const auto session = own_internet(
      SECHEAP_WINHTTP(WinHttpOpen)(L"SecHeap", WINHTTP_ACCESS_TYPE_AUTOMATIC_PROXY, nullptr, nullptr, 0));
  constexpr int kTimeout = kSilentSeconds * 1000;
  SECHEAP_WINHTTP(WinHttpSetTimeouts)(session.get(), kTimeout, kTimeout, kTimeout, kTimeout);
  const auto connection =
      own_internet(SECHEAP_WINHTTP(WinHttpConnect)(session.get(), host.c_str(), parts.nPort, 0));
  const DWORD flags =
      WINHTTP_FLAG_ESCAPE_DISABLE | (parts.nScheme == INTERNET_SCHEME_HTTPS ? WINHTTP_FLAG_SECURE : 0);
  const auto request = own_internet(SECHEAP_WINHTTP(WinHttpOpenRequest)(
      connection.get(), L"GET", parts.lpszUrlPath, nullptr, nullptr, nullptr, flags));
  DWORD timeout = kTimeout;
  SECHEAP_WINHTTP(WinHttpSetOption)(request.get(), WINHTTP_OPTION_RECEIVE_RESPONSE_TIMEOUT, &timeout,
                                    sizeof timeout);
  DWORD status = 0;
  DWORD size = sizeof status;
  const auto send = SECHEAP_WINHTTP(WinHttpSendRequest);
  const auto receive = SECHEAP_WINHTTP(WinHttpReceiveResponse);
  const auto query = SECHEAP_WINHTTP(WinHttpQueryHeaders);
  if (!send(request.get(), nullptr, 0, nullptr, 0, 0, 0) || !receive(request.get(), nullptr) ||
      !query(request.get(), WINHTTP_QUERY_STATUS_CODE | WINHTTP_QUERY_FLAG_NUMBER, nullptr, &status, &size,
             nullptr))
    throw_http_error();
  if (status == HTTP_STATUS_FORBIDDEN || status == HTTP_STATUS_NOT_FOUND) return false;
  if (status != HTTP_STATUS_OK)
    throw std::runtime_error("it answers with HTTP status " + std::to_string(status));
  save_response(request.get(), file);
  return true;
}

std::optional<fs::path> ask_debuginfod(const std::string& /*id*/) {
  throw std::runtime_error("it is asked only on Linux");
}

std::optional<std::string> output_of_symbolizer(const std::vector<std::string>& words) {
  return output_of_tool(words);
}

}  // namespace secheap
