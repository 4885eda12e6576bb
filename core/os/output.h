// Where text leaves the process. No call uses the heap, raises a signal, keeps a file open, or changes errno
// or the last error.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/text.h"

namespace secheap::os {

// A log past this size is renamed, in place of the one renamed before.
inline constexpr uint64_t kMaxLogBytes = uint64_t{8} << 20;
inline constexpr std::string_view kOlderLogSuffix = ".1";

void write_error(std::string_view text);

// The places for an event, in the order in which they are tried.
enum class Log : uint8_t {
  kChosen,   // The option log_path.
  kUser,     // In the user's own folders.
  kMachine,  // For elevated processes and services.
};
inline constexpr Log kLogs[] = {Log::kChosen, Log::kUser, Log::kMachine};

// Notes where the logs are, before the program can change its folder or its environment. For one thread only.
void find_logs(std::string_view chosen);
// Writes nothing if this process has no such log.
void write_log_path(TextWriter& out, Log log);

// Appends a line, which ends in a line feed, whole and on a line of its own. False if it could not, or if the
// process is elevated and a user could redirect the path.
// `end` becomes the offset after the line, or zero if the log is no plain file.
bool append_to_log(Log log, std::string_view line, uint64_t& end);

inline constexpr size_t kLongestAmendment = 128;
// Replaces the text that ends at `end` with another of its length. False if it is no longer there.
bool amend_log(Log log, uint64_t end, std::string_view before, std::string_view after);

// The numbers are the ids in the Application log.
enum class Action : uint8_t { kBlocked = 1, kAudited, kFallback, kRefused, kCrashed };
// The others are warnings.
constexpr bool is_error(Action action) { return action == Action::kBlocked || action == Action::kCrashed; }

// Sends a line to syslog, or leaves it in the outbox from which the secheap command fills the Application
// log.
void send_to_system_log(Action action, std::string_view line);

}  // namespace secheap::os
