#include "config/rule_match.h"

#include <algorithm>
#include <tuple>

#include "config/json_cursor.h"
#include "config/parser.h"

namespace secheap {
namespace {

using Scalar = JsonCursor::Scalar;

constexpr size_t kPathRoom = 4096;

// By file name. Not apt-*, which would take in servers such as apt-cacher-ng.
constexpr std::string_view kSparedPrograms[] = {"init",
                                                "systemd",
                                                "systemd-executor",
                                                "systemd-shutdown",
                                                "openrc-init",
                                                "runit",
                                                "sudo",
                                                "sudo.ws",
                                                "sudo-rs",
                                                "secheap",
                                                "dpkg",
                                                "dpkg-deb",
                                                "dpkg-split",
                                                "dpkg-query",
                                                "dpkg-divert",
                                                "dpkg-trigger",
                                                "apt",
                                                "apt-get",
                                                "apt-cache",
                                                "apt-config",
                                                "apt-mark",
                                                "aptitude",
                                                "aptitude-curses",
                                                "rpm",
                                                "dnf",
                                                "dnf5",
                                                "microdnf",
                                                "yum",
                                                "zypper",
                                                "pacman"};

bool is_spared(std::string_view program) {
  const std::string_view name = slice(program, program.rfind('/') + 1, program.size());
  return program.starts_with("/usr/lib/apt/") ||
         std::ranges::find(kSparedPrograms, name) != std::end(kSparedPrograms);
}

// Calls take(name, value) for the profile and each option, and returns the path.
template <class Take>
Scalar read_rule(JsonCursor& json, Take take) {
  Scalar path;
  json.members([&](const Scalar& name) {
    if (name.is("path")) {
      json.require(!path.is_string);
      path = json.scalar();
    } else if (name.is("profile")) {
      take(name, json.scalar());
    } else if (name.is("options") && json.peek() == '{') {
      json.members([&](const Scalar& option) { take(option, json.scalar()); });
    } else if (name.is("options")) {
      json.require(json.scalar().is_null());
    } else {
      json.require(name.is("comment") || name.is("health"));
      json.skip_value(kMaxRuleFileDepth - 3);
    }
  });
  json.require(path.is_string);
  return path;
}

bool fits(std::string_view pattern, std::string_view path) {
  size_t star = 0;
  while (star < pattern.size() && star < path.size() && pattern[star] == path[star] && pattern[star] != '*')
    ++star;
  if (star == pattern.size()) return star == path.size();
  if (pattern[star] != '*') return false;
  // Each piece between two stars takes the first place that it can.
  for (path.remove_prefix(star);;) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == std::string_view::npos) return path.ends_with(pattern);
    const size_t place = path.find(slice(pattern, 0, star));
    if (place == std::string_view::npos) return false;
    path.remove_prefix(place + star);
  }
}

class Contest {
 public:
  explicit Contest(std::string_view program) : program_(program) {}

  void read_next(JsonCursor& json) {
    json.peek();
    const char* start = json.position();
    bool excludes = false;
    const Scalar path = read_rule(json, [&](const Scalar& name, const Scalar& value) {
      excludes |= value.is(kNoProfile) && name.is("profile");
    });
    std::string_view pattern = path.text;
    if (path.has_escapes) {
      unescaped_.clear();
      path.write(unescaped_);
      pattern = unescaped_.view();
    }
    if (!fits(pattern, program_)) return;
    const auto stars = static_cast<size_t>(std::ranges::count(pattern, '*'));
    const Rank rank{stars == 0, pattern.size() - stars, excludes};
    if (best_.verdict != RuleVerdict::kNoRule && rank <= rank_) return;
    rank_ = rank;
    best_ = {excludes ? RuleVerdict::kExcluded : RuleVerdict::kProtected,
             stars != 0,
             {start, static_cast<size_t>(json.position() - start)}};
  }

  RuleMatch winner() {
    if (best_.verdict == RuleVerdict::kProtected && best_.has_star && is_spared(program_))
      best_.verdict = RuleVerdict::kSpared;
    return best_;
  }

 private:
  using Rank = std::tuple<bool, size_t, bool>;

  std::string_view program_;
  RuleMatch best_;
  Rank rank_;
  Text<kPathRoom> unescaped_;
};

}  // namespace

RuleMatch match_rule(std::string_view file, std::string_view program) {
  if (constexpr std::string_view kMark = "\xEF\xBB\xBF"; file.starts_with(kMark))
    file.remove_prefix(kMark.size());
  JsonCursor json(file);
  Contest contest(program);
  int lists = 0;
  json.members([&](const Scalar& name) {
    if (name.is("rules")) {
      ++lists;
      json.elements([&] { contest.read_next(json); });
    } else if (name.is("version")) {
      const Scalar version = json.scalar();
      json.require(version.text == "1" || version.text == "1.0" || version.is_null());
    } else {
      json.require(name.is("comment"));
      json.skip_value(kMaxRuleFileDepth - 1);
    }
  });
  return json.ends_soundly() && lists == 1 ? contest.winner() : RuleMatch{RuleVerdict::kBroken};
}

void write_rule_options(TextWriter& out, const RuleMatch& match) {
  JsonCursor json(match.rule);
  read_rule(json, [&](const Scalar& name, const Scalar& value) {
    if (value.is_null()) return;
    // Longer than any option takes, so that it is the parser that refuses a long one.
    Text<kMaxOptionsText> text;
    value.write(text);
    append_setting(out, name.text, text.view());
  });
}

bool is_utf16(std::string_view file) { return file.starts_with("\xFF\xFE") || file.starts_with("\xFE\xFF"); }

void write_utf16_as_ascii(TextWriter& out, std::string_view file) {
  const size_t high = file[0] == '\xFE' ? 0 : 1;
  for (size_t i = 2; i + 1 < file.size(); i += 2) {
    const unsigned unit =
        static_cast<uint8_t>(file[i + high]) << 8 | static_cast<uint8_t>(file[i + 1 - high]);
    if (unit < 0x80) {
      out << static_cast<char>(unit);
    } else {
      out << "\\u" << Hex{unit, 4};
    }
  }
}

}  // namespace secheap
