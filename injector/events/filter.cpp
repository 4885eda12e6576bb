#include "events/event.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <chrono>

#include "config/options.h"
#include "config/tolerate.h"
#include "report/event.h"

namespace secheap {
namespace {

constexpr int64_t kSecond = 1000;
constexpr int64_t kMinute = 60 * kSecond;
constexpr int64_t kHour = 60 * kMinute;
constexpr int64_t kDay = 24 * kHour;

class TimeReader {
 public:
  explicit TimeReader(std::string_view text) : rest_(text) {}

  bool skip(std::string_view any_of) {
    if (rest_.empty() || any_of.find(rest_[0]) == std::string_view::npos) return false;
    rest_.remove_prefix(1);
    return true;
  }
  void expect(std::string_view any_of) { is_sound_ &= skip(any_of); }

  int number(size_t digits, int most) {
    int value = 0;
    for (; digits > 0 && has_digit(); --digits, rest_.remove_prefix(1)) value = value * 10 + (rest_[0] - '0');
    is_sound_ &= digits == 0 && value <= most;
    return value;
  }

  [[nodiscard]] bool has_digit() const { return !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9'; }
  [[nodiscard]] bool has_read_all() const { return is_sound_ && rest_.empty(); }

 private:
  std::string_view rest_;
  bool is_sound_ = true;
};

int64_t read_time_of_day(TimeReader& reader) {
  int64_t time = reader.number(2, 23) * kHour;
  reader.expect(":");
  time += reader.number(2, 59) * kMinute;
  if (reader.skip(":")) time += reader.number(2, 60) * kSecond;
  if (reader.skip(".")) {
    for (int64_t unit = 100; reader.has_digit(); unit /= 10) time += reader.number(1, 9) * unit;
  }
  const bool is_ahead = reader.skip("+");
  if (reader.skip("Zz") || (!is_ahead && !reader.skip("-"))) return time;
  int64_t offset = reader.number(2, 23) * kHour;
  if (reader.skip(":") || reader.has_digit()) offset += reader.number(2, 59) * kMinute;
  return is_ahead ? time - offset : time + offset;
}

std::optional<int64_t> read_bound(const Arguments& arguments, const std::string& flag) {
  static constexpr std::pair<std::string_view, int64_t> kUnits[] = {
      {"s", kSecond}, {"m", kMinute}, {"h", kHour}, {"d", kDay}, {"w", 7 * kDay}};
  if (!arguments.has(flag)) return std::nullopt;
  const std::string text = arguments.value(flag);
  if (const std::optional<int64_t> time = read_time(text)) return time;
  uint32_t age = 0;
  const auto [unit, error] = std::from_chars(text.data(), text.data() + text.size(), age);
  for (const auto& [name, length] : kUnits) {
    if (error == std::errc() && equal_ignoring_case(name, unit))
      return static_cast<int64_t>(os::wall_clock()) - age * length;
  }
  throw UsageError(fmt::format(
      "{} takes 2026-03-01, 2026-03-01T17:05:09Z or an age such as 24h or 7d, not '{}'", flag, text));
}

std::vector<std::string> read_choices(const Arguments& arguments, const std::string& flag,
                                      const std::vector<std::string_view>& known) {
  std::vector<std::string> chosen;
  for (const std::string& given : arguments.values(flag)) {
    const auto found =
        std::ranges::find_if(known, [&](std::string_view name) { return equal_ignoring_case(name, given); });
    if (found == known.end())
      throw UsageError(fmt::format("{} takes {}, not '{}'", flag, fmt::join(known, "|"), given));
    chosen.emplace_back(*found);
  }
  return chosen;
}

template <class Test>
bool allows(const std::vector<std::string>& wanted, Test test) {
  return wanted.empty() || std::ranges::any_of(wanted, test);
}

}  // namespace

std::optional<int64_t> read_time(std::string_view text) {
  namespace chrono = std::chrono;
  TimeReader reader(text);
  const chrono::year year(reader.number(4, 9999));
  reader.expect("-");
  const int month = reader.number(2, 12);
  reader.expect("-");
  const chrono::year_month_day date = year / month / reader.number(2, 31);
  const int64_t time = reader.skip("Tt ") ? read_time_of_day(reader) : 0;
  if (!reader.has_read_all() || !date.ok()) return std::nullopt;
  return chrono::sys_days(date).time_since_epoch().count() * kDay + time;
}

EventFilter::EventFilter(const Arguments& arguments)
    : since_(read_bound(arguments, "--since")),
      until_(read_bound(arguments, "--until")),
      actions_(read_choices(arguments, "--action", {std::begin(kActionNames) + 1, std::end(kActionNames)})),
      images_(arguments.values("--image")),
      hosts_(arguments.values("--host")) {
  std::vector<std::string_view> kinds(std::begin(kKindNames), std::end(kKindNames));
  kinds.insert(kinds.end(), {"crash", "fallback", "refused"});
  kinds_ = read_choices(arguments, "--kind", kinds);
  if (since_ && until_ && *since_ > *until_) throw UsageError("--since is later than --until");
}

bool EventFilter::passes(const LoggedEvent& event) const {
  if (since_ || until_) {
    const std::optional<int64_t> first = read_time(event.time);
    if (!first || *first > until_.value_or(INT64_MAX) ||
        read_time(event.last).value_or(*first) < since_.value_or(INT64_MIN))
      return false;
  }
  const auto is_image = [&](const std::string& pattern) {
    const bool is_bare = file_name_in(pattern).size() == pattern.size();
    const std::string_view image = is_bare ? file_name_in(event.image) : event.image;
    const bool is_windows = !event.image.starts_with('/');
    return matches_pattern(pattern, image, is_windows) ||
           (is_windows && matches_pattern(pattern + ".exe", image, true));
  };
  return allows(kinds_, [&](const std::string& kind) { return kind == event.kind; }) &&
         allows(actions_, [&](const std::string& action) { return action == event.action; }) &&
         allows(images_, is_image) && allows(hosts_, [&](const std::string& pattern) {
           return matches_pattern(pattern, event.host, true);
         });
}

}  // namespace secheap
