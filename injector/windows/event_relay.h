#pragma once

#include <filesystem>
#include <thread>

#include "windows/win32.h"

namespace secheap {

// Relays events every few seconds while it lives, and once more at its end.
class EventRelay {
 public:
  EventRelay();
  ~EventRelay();
  EventRelay(const EventRelay&) = delete;
  EventRelay& operator=(const EventRelay&) = delete;

 private:
  std::filesystem::path outbox_;
  Handle stop_;
  std::thread thread_;
};

}  // namespace secheap
