#pragma once

#include <string_view>

namespace secheap {

// One line on standard error, after "secheap: warning: ". Like a report, it uses no heap and takes no lock.
void warn(std::string_view message);

}  // namespace secheap
