// One attempt to protect one process, with the DLL's answer to it.
#pragma once

#include <optional>
#include <string>

#include "config/options.h"
#include "inject/inject.h"
#include "inject/request.h"
#include "windows/launch.h"
#include "windows/win32.h"

namespace secheap {

Refusal refusal_for(inject::Error error);
// Also names the file of SecHeap's that is at fault, if one is.
Refusal refusal_for(inject::Error error, HANDLE process);

class Delivery {
 public:
  Delivery();

  // `first_thread` is that of a suspended process, or null to attach.
  inject::Error send(HANDLE process, HANDLE first_thread, const Options& options);

  // Signalled once the DLL in a new process has answered.
  [[nodiscard]] HANDLE answered() const { return event_.get(); }
  [[nodiscard]] bool is_untouched() const { return reply_->state == inject::Reply::State::kSent; }
  // The profile in force, if the hooks are in.
  [[nodiscard]] std::optional<Profile> confirmed() const;
  // Why they are not.
  [[nodiscard]] Refusal refusal() const;
  // Once it has answered, the DLL in a new process waits for this.
  void let_go() const { SetEvent(go_ahead_.get()); }

 private:
  Handle section_;
  Handle event_;
  Handle go_ahead_;
  View<inject::Reply> reply_;
};

}  // namespace secheap
