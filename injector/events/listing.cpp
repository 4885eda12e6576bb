#include <fmt/format.h>

#include <algorithm>

#include "common/terminal.h"
#include "events/filter.h"
#include "events/parser.h"

namespace secheap {
namespace {

std::string detail_of(const LoggedEvent& event) {
  std::string detail = event.size.empty() ? std::string(event.reason)
                                          : fmt::format("size {}, offset {}", event.size, event.offset);
  const auto append = [&detail](std::string_view separator, std::string_view part) {
    if (!part.empty()) detail.append(detail.empty() ? "" : separator).append(part);
  };
  if (event.hits() > 1) append(", ", fmt::format("{} times", event.hits()));
  if (event.tolerated == "true") append(", ", "tolerated");
  append(": ", event.note);
  return detail;
}

class Listing final : public EventView {
 public:
  explicit Listing(bool as_json) : as_json_(as_json) {}

  bool add(const LoggedEvent& event) override {
    const std::optional<std::string> line =
        as_json_ ? to_json_line(event)
                 : join_cells({event.time, event.pid, event.action, event.kind, event.signature, event.image,
                               detail_of(event)});
    if (!line) return false;
    entries_.push_back({read_time(event.time).value_or(INT64_MAX), text_.size(), line->size()});
    text_.append(*line);
    return true;
  }

  [[nodiscard]] bool is_empty() const override { return entries_.empty(); }

  void show() override {
    static constexpr std::string_view kHeading = "TIME\tPID\tACTION\tKIND\tSIGNATURE\tIMAGE\tDETAIL";
    const std::string_view text = text_;
    std::ranges::stable_sort(entries_, {}, &Entry::time);
    const auto line_of = [text](const Entry& entry) { return text.substr(entry.start, entry.size); };
    LinePrinter printer;
    Columns columns;
    if (!as_json_) {
      columns.measure(kHeading);
      for (const Entry& entry : entries_) columns.measure(line_of(entry));
      printer.add(columns.align(kHeading));
    }
    for (const Entry& entry : entries_)
      as_json_ ? printer.add(line_of(entry)) : printer.add(columns.align(line_of(entry)));
    printer.finish();
  }

 private:
  struct Entry {
    int64_t time;
    size_t start;
    size_t size;
  };

  bool as_json_;
  std::string text_;  // The entries' lines, one after the other.
  std::vector<Entry> entries_;
};

}  // namespace

std::unique_ptr<EventView> make_listing(bool as_json) { return std::make_unique<Listing>(as_json); }

}  // namespace secheap
