#include "common/policy.h"

#include "config/parser.h"

namespace secheap {

Governed under_policy(std::string_view settings) {
  Governed governed{};
  parse_options(settings, governed.options, [](void*, std::string_view) {}, nullptr);
  return governed;
}

}  // namespace secheap
