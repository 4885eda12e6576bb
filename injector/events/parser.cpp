#include "events/event.h"

#include <rapidjson/reader.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <utility>

#include "common/text_file.h"
#include "report/event.h"

namespace secheap {
namespace {

// The library recurses.
constexpr int kMaxDepth = 8;
constexpr size_t kMostFrames = 2 * kMaxStackDepth;

#define SECHEAP_MEMBER(name) {#name, &EventFields::name}
constexpr std::pair<std::string_view, std::string_view EventFields::*> kMembers[] = {
    SECHEAP_MEMBER(format),    SECHEAP_MEMBER(time),
    SECHEAP_MEMBER(host),      SECHEAP_MEMBER(pid),
    SECHEAP_MEMBER(image),     SECHEAP_MEMBER(kind),
    SECHEAP_MEMBER(action),    SECHEAP_MEMBER(size),
    SECHEAP_MEMBER(offset),    SECHEAP_MEMBER(noticed),
    SECHEAP_MEMBER(note),      SECHEAP_MEMBER(reason),
    SECHEAP_MEMBER(module),    SECHEAP_MEMBER(containable),
    SECHEAP_MEMBER(tolerated), SECHEAP_MEMBER(late_signature),
    SECHEAP_MEMBER(signature), SECHEAP_MEMBER(last),
    SECHEAP_MEMBER(count)};
#undef SECHEAP_MEMBER

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the library calls them so.
class EventHandler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, EventHandler> {
 public:
  explicit EventHandler(LoggedEvent& event) : event_(event) {}

  bool Key(const char* text, unsigned size, bool /*copy*/) {
    const std::string_view name(text, size);
    target_ = nullptr;
    if (depth_ == 1) {
      choose_member(name);
    } else if (depth_ == 3 && frame_ != nullptr) {
      if (name == "module") target_ = &frame_->module;
      if (name == "offset") target_ = &frame_->offset;
      if (name == "build_id") target_ = &frame_->build_id;
      if (name == "function") target_ = &frame_->function;
      if (name == "file") target_ = &frame_->file;
      if (name == "line") target_ = &frame_->line;
    }
    return true;
  }

  bool String(const char* text, unsigned size, bool /*copy*/) {
    if (depth_ == 2 && stack_ != nullptr && stack_->size() < kMostFrames) read_flat_frame({text, size});
    return target_ == &event_.format || take({text, size});
  }
  bool RawNumber(const char* text, unsigned size, bool /*copy*/) { return take({text, size}); }
  bool Bool(bool value) { return target_ == &event_.format || take(value ? "true" : "false"); }
  bool Null() { return take({}); }

  bool StartObject() {
    if (depth_ == 2)
      frame_ = stack_ != nullptr && stack_->size() < kMostFrames ? &stack_->emplace_back() : nullptr;
    return enter();
  }
  bool StartArray() { return enter(); }
  bool EndObject(unsigned /*count*/) { return leave(); }
  bool EndArray(unsigned /*count*/) { return leave(); }

 private:
  // Unless it is given a -Depth, ConvertTo-Json writes a frame as "@{module=M; offset=O; build_id=B}".
  void read_flat_frame(std::string_view text) {
    if (!text.starts_with("@{module=") || !text.ends_with('}')) return;
    text.remove_suffix(1);
    const auto cut_off = [&text](std::string_view name) {
      const size_t at = text.rfind(name);
      if (at == std::string_view::npos) return std::string_view();
      return std::exchange(text, text.substr(0, at)).substr(at + name.size());
    };
    LoggedFrame& frame = stack_->emplace_back();
    frame.build_id = cut_off("; build_id=");
    frame.offset = cut_off("; offset=");
    frame.module = text.substr(text.find('=') + 1);
  }

  void choose_member(std::string_view name) {
    stack_ = nullptr;
    frame_ = nullptr;
    for (const auto& [known, member] : kMembers) {
      if (name != known) continue;
      target_ = &(event_.*member);
      return;
    }
    for (size_t index = 0; index < std::size(kStackNames); ++index) {
      if (name == kStackNames[index]) stack_ = &event_.stacks[index];
    }
  }

  bool take(std::string_view text) {
    if (target_ != nullptr) *std::exchange(target_, nullptr) = text;
    return true;
  }
  bool enter() {
    target_ = nullptr;
    return ++depth_ <= kMaxDepth;
  }
  bool leave() {
    target_ = nullptr;
    --depth_;
    return true;
  }

  LoggedEvent& event_;
  int depth_ = 0;
  std::string_view* target_ = nullptr;
  std::vector<LoggedFrame>* stack_ = nullptr;
  LoggedFrame* frame_ = nullptr;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

std::string_view without_syslog_header(std::string_view line) {
  if (line.starts_with('{')) return line;
  const size_t start = line.find(": {");
  const bool is_ours =
      start != std::string_view::npos && line.substr(0, start).find("secheap") != std::string_view::npos;
  return is_ours ? line.substr(start + 2) : line;
}

}  // namespace

bool LoggedEvent::is_of_newer_format() const {
  return format != "1" && std::strtod(std::string(format).c_str(), nullptr) > kEventFormat;
}

uint64_t LoggedEvent::hits() const {
  uint64_t number = 0;
  std::from_chars(count.data(), count.data() + count.size(), number);
  return std::max<uint64_t>(number, 1);
}

const std::vector<LoggedFrame>& LoggedEvent::telling_stack() const {
  const auto& [frames, allocated_at, freed_at] = stacks;
  const bool is_late =
      std::ranges::any_of(kLateMoments, [this](Noticed moment) { return name_of(moment) == noticed; });
  return !is_late ? frames : freed_at.empty() ? allocated_at : freed_at;
}

const LoggedEvent* EventParser::parse(std::string_view line) {
  if (line.size() > kLongestLine) return nullptr;
  static_cast<EventFields&>(event_) = {};
  for (std::vector<LoggedFrame>& stack : event_.stacks) stack.clear();
  event_.json = without_syslog_header(line);
  // The library's vector loads read up to 15 bytes past the end.
  text_.assign(event_.json).append(16, '\0');

  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag;
  rapidjson::InsituStringStream stream(text_.data());
  EventHandler handler(event_);
  rapidjson::Reader reader;
  const bool is_ascii = std::reduce(line.begin(), line.end(), char{0}, std::bit_or<char>()) >= 0;
  const rapidjson::ParseResult result =
      is_ascii ? reader.Parse<kFlags>(stream, handler)
               : reader.Parse < kFlags | rapidjson::kParseValidateEncodingFlag > (stream, handler);
  return result.IsError() || event_.format.empty() ? nullptr : &event_;
}

std::optional<std::string> to_json_line(const LoggedEvent& event) {
  const std::string text = std::string(event.json).append(16, '\0');
  rapidjson::StringStream stream(text.c_str());
  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::ASCII<>> writer(buffer);
  if (rapidjson::Reader().Parse<rapidjson::kParseDefaultFlags>(stream, writer).IsError()) return std::nullopt;
  std::string line;
  for (const char& character : std::string_view(buffer.GetString(), buffer.GetSize()))
    line += character == 0x7F ? "\\u007f" : std::string_view(&character, 1);
  return line;
}

}  // namespace secheap
