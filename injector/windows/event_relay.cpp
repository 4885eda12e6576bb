#include "common/platform.h"
#include "os/windows/system.h"
#include "report/event.h"
#include "windows/launch.h"

namespace secheap {
namespace {

constexpr DWORD kPeriodMilliseconds = 2000;
// ReportEventW takes up to 31,839 characters.
constexpr DWORD kLongestEvent = 31000;

struct CloseSource {
  void operator()(HANDLE source) const { DeregisterEventSource(source); }
};

fs::path find_outbox() {
  os::find_logs({});
  Text<os::kPathCapacity> path;
  os::write_outbox_path(path);
  return to_path(path.view());
}

// Zero if the line is no event. Within a JSON string the quotes would be escaped, so no path can match.
DWORD id_of(const std::string& line) {
  for (DWORD id = 1; id < std::size(kActionNames); ++id) {
    if (line.find(R"("action":")" + std::string(kActionNames[id]) + '"') != std::string::npos) return id;
  }
  return 0;
}

// False if the event should be tried again.
bool send(HANDLE source, const std::string& line) {
  const DWORD id = id_of(line);
  if (id == 0) return true;
  const std::wstring text = to_wide(line);
  const wchar_t* strings[] = {text.c_str()};
  const WORD type = os::is_error(static_cast<os::Action>(id)) ? EVENTLOG_ERROR_TYPE : EVENTLOG_WARNING_TYPE;
  return ReportEventW(source, type, 0, id, nullptr, 1, 0, strings, nullptr) != FALSE;
}

void empty_outbox(const fs::path& outbox) {
  Owned<HANDLE, CloseSource> source;
  std::error_code error;
  for (fs::directory_iterator entry(outbox, error); entry != end(entry); entry.increment(error)) {
    // Sharing nothing, this fails while the event's writer or another relay has the file.
    const Handle file(CreateFileW(entry->path().c_str(), GENERIC_READ | DELETE, 0, nullptr, OPEN_EXISTING,
                                  FILE_FLAG_OPEN_REPARSE_POINT, nullptr));
    std::string line(kLongestEvent, '\0');
    DWORD size = 0;
    if (!file || !ReadFile(file.get(), line.data(), kLongestEvent, &size, nullptr)) continue;
    line.resize(size);
    if (!source) *source.put() = RegisterEventSourceW(nullptr, L"SecHeap");
    if (!source || !send(source.get(), line)) return;
    FILE_DISPOSITION_INFO remove{TRUE};
    SetFileInformationByHandle(file.get(), FileDispositionInfo, &remove, sizeof remove);
  }
}

}  // namespace

void relay_events() { empty_outbox(find_outbox()); }

void relay_events_for(uint32_t pid) {
  const Handle process(OpenProcess(SYNCHRONIZE, FALSE, pid));
  const EventRelay relay;
  if (process) WaitForSingleObject(process.get(), INFINITE);
}

EventRelay::EventRelay()
    : outbox_(find_outbox()), stop_(CreateEventW(nullptr, TRUE, FALSE, nullptr)), thread_([this] {
        while (WaitForSingleObject(stop_.get(), kPeriodMilliseconds) == WAIT_TIMEOUT) empty_outbox(outbox_);
      }) {}

EventRelay::~EventRelay() {
  SetEvent(stop_.get());
  thread_.join();
  empty_outbox(outbox_);
}

}  // namespace secheap
