#include "windows/delivery.h"

#include <cstring>

#include "common/platform.h"
#include "common/settings.h"
#include "inject/inspect.h"

namespace secheap {

using inject::Error;
using inject::Reply;

Refusal refusal_for(Error error) { return {reason_of(error), std::string(describe(error))}; }

Refusal refusal_for(Error error, HANDLE process) {
  Refusal refusal = refusal_for(error);
  if (const std::wstring_view name = file_at_fault(error, process); !name.empty())
    refusal.cause += ": '" + to_text(own_path().replace_filename(name)) + "'";
  return refusal;
}

Delivery::Delivery()
    : section_(CreateFileMappingW(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE, 0, sizeof(Reply), nullptr)),
      event_(CreateEventW(nullptr, TRUE, FALSE, nullptr)),
      go_ahead_(CreateEventW(nullptr, TRUE, FALSE, nullptr)),
      reply_(static_cast<Reply*>(MapViewOfFile(section_.get(), FILE_MAP_WRITE, 0, 0, 0))) {
  if (!event_ || !go_ahead_ || !reply_) throw_last_error("cannot make a channel to the DLL");
}

Error Delivery::send(HANDLE process, HANDLE first_thread, const Options& options) {
  const std::string text = options_to_text(options);
  const Error error = protect({process, first_thread, section_.get(), event_.get(), text},
                              inject::Path::from(own_path().native()));
  HANDLE theirs = nullptr;
  if (error == Error::kNone && first_thread != nullptr &&
      DuplicateHandle(GetCurrentProcess(), go_ahead_.get(), process, &theirs, SYNCHRONIZE, FALSE, 0)) {
    reply_->go_ahead_event = HandleToULong(theirs);
  }
  return error;
}

// The other process can write anything into the reply.
std::optional<Profile> Delivery::confirmed() const {
  if (reply_->state != Reply::State::kConfirmed) return std::nullopt;
  const Profile profile = reply_->profile;
  return profile <= Profile::kSweep ? std::optional(profile) : std::nullopt;
}

Refusal Delivery::refusal() const {
  if (reply_->state != Reply::State::kRefused) return refusal_for(Error::kNotLoaded);
  const Reason reason = reply_->reason;
  return {reason <= Reason::kAccessDenied ? reason : Reason::kBlocked,
          std::string(reply_->cause, strnlen(reply_->cause, sizeof reply_->cause))};
}

}  // namespace secheap
