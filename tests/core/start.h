#pragma once

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "api/runtime.h"
#include "config/parser.h"
#include "os/system.h"

namespace secheap::test {

// Starts the core with SECHEAP_OPTIONS. It leaves nothing in the machine's logs, and the program's malloc
// stays the system's.
inline void start_core() {
  const char* text = std::getenv("SECHEAP_OPTIONS");
  const std::string quiet = std::string("system_log=off:publish_status=off:log_path=") +
                            (os::kIsWindows ? R"(\\.\NUL:)" : "/dev/null:");
  Options options{};
  if (!parse_options(quiet + (text == nullptr ? "" : text), options, [](void*, std::string_view) {}, nullptr))
    throw std::invalid_argument("SECHEAP_OPTIONS has a bad setting");
  os::start();
  runtime::start(options, options.profile);
}

}  // namespace secheap::test
