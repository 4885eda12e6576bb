// Events as a log in SARIF 2.1.0, with one result for each signature.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "common/json.h"
#include "common/platform.h"
#include "common/terminal.h"
#include "events/event.h"
#include "report/stacks.h"

namespace secheap {
namespace {

constexpr std::pair<std::string_view, std::string_view> kKindMeanings[] = {
    {"double-free", "The program freed or resized a block that was already freed."},
    {"invalid-free", "The program freed a pointer that is not the start of a block."},
    {"overflow", "The program wrote past a block's end."},
    {"underflow", "The program wrote before a block's start."},
    {"over-read", "The program read outside a block."},
    {"use-after-free", "The program touched a freed block."},
    {"size-mismatch", "A sized delete gave the wrong size."},
    {"wrong-heap", "The program freed a block to another heap or family of functions than it came from."},
    {"crash", "The program ended by a fault that is no known heap bug."},
    {"fallback", "The program got weaker protection than was asked for."},
    {"refused", "The program ran without protection."}};

const char* level_of(std::string_view kind) {
  return kind == "fallback" || kind == "refused" ? "warning" : "error";
}

// Braces would start a placeholder.
Json to_message(std::string_view text) {
  std::string escaped;
  for (const char character : printable(text))
    escaped.append(character == '{' || character == '}' ? 2 : 1, character);
  return {{"text", escaped}};
}

Json to_rule(const std::string& kind) {
  const auto* known = std::ranges::find(kKindMeanings, kind, [](const auto& row) { return row.first; });
  return {{"id", kind},
          {"shortDescription", to_message(known != std::end(kKindMeanings) ? known->second : kind)},
          {"defaultConfiguration", {{"level", level_of(kind)}}}};
}

bool is_letter(char character) { return (character | 0x20) >= 'a' && (character | 0x20) <= 'z'; }

// The path may be of either system, whichever this is.
std::string to_uri(std::string path) {
  if (!path.starts_with('/')) std::ranges::replace(path, '\\', '/');
  if (path.starts_with("//?/UNC/")) path.erase(2, 6);
  if (path.starts_with("//?/")) path.erase(0, 4);
  const bool has_drive = path.size() > 2 && is_letter(path[0]) && path[1] == ':' && path[2] == '/';
  std::string encoded;
  for (const char character : path.substr(has_drive ? 2 : 0)) {
    const bool is_unreserved =
        is_letter(character) || std::string_view("0123456789-._~/").find(character) != std::string_view::npos;
    encoded +=
        is_unreserved ? std::string(1, character) : fmt::format("%{:02X}", static_cast<uint8_t>(character));
  }
  const bool has_server = !has_drive && encoded.starts_with("//");
  // SARIF allows no ".." in a file's URI.
  encoded = fs::path(encoded.substr(has_server ? 1 : 0)).lexically_normal().generic_string();
  if (has_drive) return "file:///" + path.substr(0, 2) + encoded;
  return (has_server ? "file:/" : encoded.starts_with('/') ? "file://" : "") + encoded;
}

Json to_physical_location(std::string_view path) {
  return {{"artifactLocation", {{"uri", to_uri(std::string(path))}}}};
}

Json to_location(const LoggedFrame& frame) {
  if (frame.module.empty() && frame.file.empty()) return {{"message", to_message("(in no module)")}};
  Json place = to_physical_location(frame.file.empty() ? frame.module : frame.file);
  int32_t line = 0;
  std::from_chars(frame.line.data(), frame.line.data() + frame.line.size(), line);
  if (!frame.file.empty() && line > 0) place["region"]["startLine"] = line;
  Json location = {{"physicalLocation", place}};
  if (!frame.function.empty())
    location["logicalLocations"].push_back({{"fullyQualifiedName", frame.function}, {"kind", "function"}});
  location["message"] = to_message(fmt::format("{}+{}", file_name_in(frame.module), frame.offset));
  return location;
}

Json to_stacks(const LoggedEvent& event) {
  static constexpr std::string_view kTitles[] = {"noticed at", "allocated at", "freed at"};
  Json stacks = Json::array();
  for (size_t index = 0; index < std::size(kTitles); ++index) {
    Json frames = Json::array();
    for (const LoggedFrame& frame : event.stacks[index]) {
      Json& added = frames.emplace_back(Json{{"location", to_location(frame)}});
      if (!frame.module.empty()) added["module"] = frame.module;
      if (!frame.build_id.empty()) added["properties"]["buildId"] = frame.build_id;
    }
    if (!frames.empty()) stacks.push_back({{"message", to_message(kTitles[index])}, {"frames", frames}});
  }
  return stacks;
}

// How near a frame is to the line that the program's author has to change. Zero is of no use.
int worth_of(const LoggedFrame& frame) {
  if (frame.module.empty() || is_runtime_module(file_name_in(frame.module))) return 0;
  if (frame.file.empty()) return 1;
  for (const char* system : {"/usr/include/", "/include/c++/", R"(\VC\Tools\MSVC\)"}) {
    if (frame.file.find(system) != std::string_view::npos) return 2;
  }
  return 3;
}

std::string sentence_for(const LoggedEvent& event) {
  std::string text(event.kind.empty() ? "unknown" : event.kind);
  const auto append = [&text](std::string_view lead, std::string_view part) {
    if (!part.empty()) text.append(lead).append(part);
  };
  append(" in ", file_name_in(event.image));
  append(": block size ", event.size);
  append(", offset ", event.offset);
  append(", noticed at ", event.noticed);
  append(": ", event.note);
  return text + '.';
}

class Sarif final : public EventView {
 public:
  bool add(const LoggedEvent& event) override {
    Result& result = results_[std::string(event.signature)];
    result.count += std::min(event.hits(), uint64_t{INT64_MAX} - result.count);
    result.is_tolerated = result.is_tolerated && event.tolerated == "true";
    const std::vector<LoggedFrame>& stack = event.telling_stack();
    const auto best = std::ranges::max_element(stack, {}, worth_of);
    const int worth = best != stack.end() ? worth_of(*best) : 0;
    if (worth <= result.worth) return true;
    result.worth = worth;
    result.kind = event.kind.empty() ? "unknown" : event.kind;
    Json& details = result.details = {{"message", to_message(sentence_for(event))}};
    if (worth > 0) {
      details["locations"].push_back(to_location(*best));
    } else if (!event.image.empty()) {
      details["locations"].push_back({{"physicalLocation", to_physical_location(event.image)}});
    }
    details["stacks"] = to_stacks(event);
    if (!event.signature.empty()) {
      details["fingerprints"]["signature/v1"] = event.signature;
      details["partialFingerprints"]["signature/v1"] = event.signature;
    }
    // A signature changes with each build, and names do not.
    if (worth > 0 && !best->function.empty()) {
      Hash hash;
      hash.add(event.kind);
      for (const LoggedFrame& frame : stack) {
        if (worth_of(frame) == worth) hash.add(frame.function);
      }
      details["partialFingerprints"]["functions/v1"] = fmt::format("{:016x}", hash.value());
    }
    return true;
  }

  [[nodiscard]] bool is_empty() const override { return results_.empty(); }

  void show() override {
    std::vector<std::string> kinds;
    Json rules = Json::array();
    Json results = Json::array();
    for (const auto& [signature, result] : results_) {
      const auto index = static_cast<size_t>(std::ranges::find(kinds, result.kind) - kinds.begin());
      if (index == kinds.size()) rules.push_back(to_rule(kinds.emplace_back(result.kind)));
      Json& added = results.emplace_back(
          Json{{"ruleId", result.kind}, {"ruleIndex", index}, {"level", level_of(result.kind)}});
      added.update(result.details);
      added["occurrenceCount"] = result.count;
      added["suppressions"] = Json::array();
      if (result.is_tolerated)
        added["suppressions"].push_back({{"kind", "external"}, {"justification", "The bug is tolerated."}});
    }
    Json log = {
        {"$schema",
         "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"},
        {"version", "2.1.0"}};
    Json& run = log["runs"][0];
    run["tool"]["driver"] = {{"name", "SecHeap"}, {"version", SECHEAP_VERSION}, {"rules", rules}};
    run["results"] = std::move(results);
    print(to_json_text(log, 2));
  }

 private:
  struct Result {
    uint64_t count = 0;
    bool is_tolerated = true;  // Every hit was.
    // The rest is from the first of the events that have the best frame.
    int worth = -1;
    std::string kind;
    Json details;
  };

  std::map<std::string, Result> results_;
};

}  // namespace

std::unique_ptr<EventView> make_sarif() { return std::make_unique<Sarif>(); }

}  // namespace secheap
