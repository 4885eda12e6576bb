// Whatever the text, each error is one line, and the options that result survive being written and read
// again.
#include <cstdlib>

#include "config/options.h"
#include "config/parser.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace secheap;
  const std::string_view text(data, size);
  const auto check_message = [](void* /*context*/, std::string_view message) {
    if (message.empty() || message.find('\n') != std::string_view::npos) std::abort();
  };
  Options options{};
  parse_options(text, options, check_message, nullptr);
  if (options.quarantine_min > options.quarantine_max || options.over_provision == 1) std::abort();
  protects_child(options, text, false, size % 2 == 0);

  Text<kMaxOptionsText> written;
  Text<kMaxOptionsText> rewritten;
  write_options(written, options);
  if (!parse_options(written.view(), options, check_message, nullptr)) std::abort();
  write_options(rewritten, options);
  if (written.view() != rewritten.view()) std::abort();
  return 0;
}
