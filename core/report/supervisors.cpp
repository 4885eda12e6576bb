#include "report/supervisors.h"

#include <cstring>

#include "base/text.h"
#include "os/output.h"
#include "os/shared_memory.h"

namespace secheap {
namespace {

struct Supervisors {
  char names[kSupervisorsCapacity];
  Inbox* inboxes[kMostSupervisors];
  Inbox* printer;
  std::atomic<bool> is_one_missing;
};

constinit Supervisors supervisors{};

bool post(Inbox& inbox, std::string_view text) {
  Inbox::Slot& slot = inbox.slots[inbox.next_slot++ % std::size(inbox.slots)];
  uint32_t size = 0;
  if (text.size() > sizeof slot.text || !slot.size.compare_exchange_strong(size, Inbox::Slot::kBusy))
    return false;
  std::memcpy(slot.text, text.data(), text.size());
  size = static_cast<uint32_t>(text.size());
  slot.size = size;
  // A supervisor that ends clears the flag, and then looks once more. Whoever takes the slot prints it.
  return inbox.takes_reports != 0 || !slot.size.compare_exchange_strong(size, 0);
}

}  // namespace

void join_supervisors(std::string_view names) {
  TextWriter(supervisors.names, sizeof supervisors.names) << names;
  for (Inbox*& joined : supervisors.inboxes) {
    const std::string_view name = next_item(names);
    if (name.empty()) return;
    const std::span<char> memory = os::open_shared_memory(name);
    auto* inbox = reinterpret_cast<Inbox*>(memory.data());
    if (memory.empty() || inbox->magic != kInboxMagic) {
      supervisors.is_one_missing = true;
      continue;
    }
    joined = inbox;
    if (supervisors.printer == nullptr && memory.size() >= sizeof(Inbox)) supervisors.printer = inbox;
  }
}

std::string_view supervisor_names() { return supervisors.names; }

void tell_supervisors_of_violation() {
  for (Inbox* inbox : supervisors.inboxes) {
    if (inbox != nullptr) inbox->had_violation = 1;
  }
  if (supervisors.is_one_missing.exchange(false))
    os::write_error(
        "secheap: warning: 'secheap run' has ended or is out of reach, so it misses a violation\n");
}

void write_report(std::string_view text) {
  if (supervisors.printer == nullptr || !post(*supervisors.printer, text)) os::write_error(text);
}

}  // namespace secheap
