// A way of showing events: each by itself, or summed up.
#pragma once

#include <memory>

#include "events/parser.h"

namespace secheap {

class EventView {
 public:
  EventView() = default;
  virtual ~EventView() = default;
  EventView(const EventView&) = delete;
  EventView& operator=(const EventView&) = delete;

  // False if the event turns out to be damaged.
  virtual bool add(const LoggedEvent& event) = 0;
  [[nodiscard]] virtual bool is_empty() const = 0;
  virtual void show() = 0;
};

// Oldest first.
std::unique_ptr<EventView> make_listing(bool as_json);
// One row for each signature, most frequent first. It keeps no event.
std::unique_ptr<EventView> make_summary(bool as_json);

}  // namespace secheap
