#pragma once

#include <string_view>

#include "config/options.h"

namespace secheap {

// Applies `children` and `exclude` to a child with this full path, in UTF-8. Windows' rules take either slash
// and ignore the case of ASCII letters.
bool protects_child(const Options& options, std::string_view image, bool same_image, bool windows_rules);

// Whether a pattern with * and ? covers all of a text.
bool matches_pattern(std::string_view pattern, std::string_view text, bool windows_rules);

}  // namespace secheap
