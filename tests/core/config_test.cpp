#include "config/options.h"
#include "core_test.h"

namespace secheap::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Parsed {
  Options options{};
  std::vector<std::string> errors;

  explicit Parsed(std::string_view text) {
    const auto keep = [](void* list, std::string_view message) {
      static_cast<std::vector<std::string>*>(list)->emplace_back(message);
    };
    const bool valid = parse_options(text, options, keep, &errors);
    EXPECT_EQ(valid, errors.empty()) << text;
  }

  [[nodiscard]] std::string written() const {
    Text<kMaxOptionsText> text;
    write_options(text, options);
    return text.c_str();
  }
};

TEST(OptionsParser, ReadsEachSpelling) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "profile=balanced"},
      {"::  :", "profile=balanced"},
      {" PROFILE = Fast \r\n", "profile=fast"},
      {"canaries=0:profile=fast", "profile=fast:canaries=off"},
      {"profile=fast:profile=strict", "profile=strict"},
      {"stack_depth=4:stack_depth='8'", "profile=balanced:stack_depth=8"},
      {"canaries=no:check_family=TRUE", "profile=balanced:canaries=off:check_family=on"},
      {"quarantine_min=1024:quarantine_max=1 GiB", "profile=balanced:quarantine_min=1K:quarantine_max=1024M"},
      {"quarantine_min=64m", "profile=balanced:quarantine_min=64M:quarantine_max=64M"},
      {"quarantine_max=3k", "profile=balanced:quarantine_min=1K:quarantine_max=3K"},
      {R"(log_path='C:\it''s "é"\')", R"(profile=balanced:log_path="C:\it's ""é""\")"},
      {"exclude=a=b", "profile=balanced:exclude=a=b"},
      {"tolerate=0123456789abcDEF; Overflow@*,*@a b.so;",
       "profile=balanced:tolerate=0123456789abcDEF; Overflow@*,*@a b.so;"},
      {"on_violation=Rehearse", "profile=balanced:on_violation=rehearse"},
      {"on_violation=' log ':stack_depth=8.0", "profile=balanced:on_violation=log:stack_depth=8"},
      {"on_violation=Audit", "profile=balanced:on_violation=log"},
      {"on_violation=log:on_violation=enforce", "profile=balanced"},
  };
  for (const auto& [text, expected] : cases) {
    const Parsed parsed(text);
    EXPECT_THAT(parsed.errors, ElementsAre()) << text;
    EXPECT_EQ(parsed.written(), expected);
  }
}

TEST(OptionsParser, NamesABadSettingKeepsItsDefaultAndReadsTheRest) {
  const std::pair<std::string, const char*> cases[] = {
      {"colour=red", "unknown option 'colour'"},
      {"co\x1b\nlour=red", "'co??lour'"},
      {"canaries", "has no value"},
      {"canaries=", "takes on|off, not ''"},
      {"profile=quick", "takes compat|fast|balanced|strict|sweep, not 'quick'"},
      {"stack_depth=33", "takes 0..32"},
      {"stack_depth=-1", "not '-1'"},
      {"stack_depth=1K", "not '1K'"},
      {"sample_rate=18446744073709551617", "takes 0.."},
      {"quarantine_min=4G", "not '4G'"},
      {"quarantine_min=M", "not 'M'"},
      {"quarantine_min=2M:quarantine_max=1M", "larger than"},
      {"over_provision=1", "cannot be 1"},
      {"tolerate=overflow@a;0123456789abcde", "entry '0123456789abcde' is neither"},
      {"tolerate=0123456789abcdeg", "entry '0123456789abcdeg' is neither"},
      {"tolerate=overflow", "entry 'overflow' is neither"},
      {"tolerate=overfow@a.so", "entry 'overfow@a.so' names no kind"},
      {"tolerate=@a.so", "entry '@a.so' names no kind"},
      {"tolerate=overflow@", "entry 'overflow@' names no module"},
      {"tolerate=overflow@a@b", "more than one @"},
      {"tolerate=overflow@/lib/a.so", "has a folder"},
      {"tolerate=*@*", "entry '*@*' would tolerate every bug"},
      {"tolerate=*@?**", "would tolerate every bug"},
      {"tolerate=" + std::string(kTextOptionCapacity, ';'), "up to 1023 bytes"},
      {"on_violaton=log", "unknown option"},
      {"exclude='a", "no closing quote"},
      {"exclude='a'b", "after its closing quote"},
      {"exclude=" + std::string(kTextOptionCapacity, 'x'), "up to 1023 bytes"},
  };
  for (const auto& [text, message] : cases) {
    const Parsed parsed("check_family=on:" + text);
    EXPECT_THAT(parsed.errors, ElementsAre(HasSubstr(message)));
    EXPECT_EQ(parsed.written(), "profile=balanced:check_family=on") << text;
  }
}

TEST(OptionsParser, LetsAnUnreadableValueChangeNothing) {
  for (const std::string before :
       {"", "profile=fast:on_violation=log:over_provision=4:tolerate=overflow@a"}) {
    for (const OptionSpec& spec : option_table()) {
      for (const std::string slip : {"", "='abort", "=abrot", "=-1"}) {
        if (spec.type == OptionType::kText && spec.name != "tolerate" && slip.size() > 1 && slip[1] != '\'')
          continue;
        const Parsed parsed((before + ':').append(spec.name).append(slip));
        EXPECT_EQ(parsed.written(), Parsed(before).written()) << spec.name << slip;
        EXPECT_THAT(parsed.errors, ElementsAre(parsed.options.first_error));
      }
    }
  }
}

TEST(OptionsParser, RefusesAnOverlongTextWhole) {
  const Parsed parsed("profile=compat" + std::string(kMaxOptionsText, ':'));
  EXPECT_THAT(parsed.errors, ElementsAre(HasSubstr("longer than 8192")));
  EXPECT_EQ(parsed.options.profile, Profile::kBalanced);
}

TEST(Profiles, StrictIsBalancedWithAliases) {
  Options strict = options_for(Profile::kStrict);
  EXPECT_EQ(strict.aliases, 1U);
  fall_back(strict, Profile::kBalanced);
  for (const OptionSpec& spec : option_table())
    EXPECT_EQ(number_of(strict, spec), number_of(options_for(Profile::kBalanced), spec)) << spec.name;
}

TEST(ChildRules, ApplyChildrenAndExclude) {
  struct Case {
    const char* options;
    const char* image;
    bool windows;
    bool is_protected;
  };
  const Case cases[] = {
      {"", "/bin/ls", false, true},
      {"children=none", "/bin/ls", false, false},
      {"children=same-image", "/bin/ls", false, false},
      {"exclude=cat; ls ,sh", "/bin/ls", false, false},
      {"exclude=;,", "/bin/ls", false, true},
      {"exclude=LS", "/bin/ls", false, true},
      {"exclude=l", "/bin/ls", false, true},
      {"exclude=bin*", "/bin/ls", false, true},
      {"exclude=/bin/*", "/bin/ls", false, false},
      {"exclude=/bin/*", "/usr/bin/ls", false, true},
      {"exclude=*a*b", "/x/aabab", false, false},
      {"exclude=caf?", "/x/café", false, false},
      {"exclude=caf??", "/x/café", false, true},
      {"exclude=b", R"(/x/a\b)", false, true},
      {"exclude=NOTEPAD.exe", R"(C:\Windows\notepad.EXE)", true, false},
      {"exclude='c:/tools/*'", R"(C:\Tools\sub\a.exe)", true, false},
      {"exclude='c:/tools/*'", R"(D:\Tools\a.exe)", true, true},
  };
  for (const Case& each : cases) {
    EXPECT_EQ(protects_child(Parsed(each.options).options, each.image, false, each.windows),
              each.is_protected)
        << each.options << ' ' << each.image;
  }
  EXPECT_TRUE(protects_child(Parsed("children=same-image").options, "/bin/ls", true, false));
  EXPECT_FALSE(protects_child(Parsed("children=same-image:exclude=ls").options, "/bin/ls", true, false));
}

}  // namespace
}  // namespace secheap::test
