#include <gtest/gtest.h>

#include <random>

#include "inject/child_process.h"
#include "inject/inject.h"
#include "support/files.h"
#include "support/paths.h"
#include "windows/command_line.h"
#include "windows/win32.h"

// This header must follow windows.h.
#include <shellapi.h>

namespace secheap {
namespace {

using inject::Error;
using inject::Path;

constexpr DWORD kFailFast = 0xC0000409;

std::vector<std::wstring> words_of(std::wstring_view line) {
  std::vector<std::wstring> texts;
  for (const Word& word : split_command_line(line)) texts.push_back(word.text);
  return texts;
}

TEST(CommandLine, SplitsMicrosoftsExamples) {
  using Words = std::vector<std::wstring>;
  EXPECT_EQ(words_of(LR"(p "a b c" d e)"), (Words{L"p", L"a b c", L"d", L"e"}));
  EXPECT_EQ(words_of(LR"(p "ab\"c" "\\" d)"), (Words{L"p", LR"(ab"c)", LR"(\)", L"d"}));
  EXPECT_EQ(words_of(LR"(p a\\\b d"e f"g h)"), (Words{L"p", LR"(a\\\b)", L"de fg", L"h"}));
  EXPECT_EQ(words_of(LR"(p a\\\"b c)"), (Words{L"p", LR"(a\"b)", L"c"}));
  EXPECT_EQ(words_of(LR"(p a\\\\"b c" d)"), (Words{L"p", LR"(a\\b c)", L"d"}));
  EXPECT_EQ(words_of(LR"(p a"b"" c d)"), (Words{L"p", LR"(ab" c d)"}));
  EXPECT_EQ(words_of(LR"("C:\a b\"p  "" )"), (Words{LR"(C:\a b\p)", L""}));
}

TEST(CommandLine, QuotedWordsSplitBackHereAndInWindows) {
  constexpr std::wstring_view kLetters = L"a \t\"\\\\\u65e5";
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::vector<std::wstring> words{L"p"};
    std::wstring line = L"p";
    for (int i = 0; i < 3; ++i) {
      std::wstring& word = words.emplace_back(random() % 6, L'\0');
      for (wchar_t& letter : word) letter = kLetters[random() % kLetters.size()];
      line += L' ' + quote_argument(word);
    }
    ASSERT_EQ(words_of(line), words);
    ASSERT_EQ(line.substr(split_command_line(line).back().offset), quote_argument(words.back()));
    int count = 0;
    wchar_t** theirs = CommandLineToArgvW(line.c_str(), &count);
    ASSERT_EQ(std::vector<std::wstring>(theirs, theirs + count), words);
    LocalFree(theirs);
  }
}

Path own_file() { return Path::from(test::command().native()); }

bool start(const std::wstring& image, const std::wstring& steps, DWORD flags, PROCESS_INFORMATION& child) {
  STARTUPINFOW startup{.cb = sizeof startup};
  std::wstring line = L"probe " + steps;
  return CreateProcessW(image.c_str(), line.data(), nullptr, nullptr, FALSE, flags | DETACHED_PROCESS,
                        nullptr, nullptr, &startup, &child) != FALSE;
}

DWORD finish(const PROCESS_INFORMATION& child) {
  const Handle process(child.hProcess);
  const Handle thread(child.hThread);
  DWORD code = 0;
  WaitForSingleObject(process.get(), INFINITE);
  GetExitCodeProcess(process.get(), &code);
  return code;
}

// Wine gives every folder a short name, so no path there leads to this route.
TEST(Injection, ACallProtectsBeforeTheEntryPoint) {
  PROCESS_INFORMATION child{};
  ASSERT_TRUE(start(test::program("launch_probe"), L"overflow", CREATE_SUSPENDED, child));
  const inject::Job job{.process = child.hProcess, .first_thread = child.hThread, .options = "profile=fast"};
  EXPECT_EQ(inject_call(job, own_file().sibling(L"secheap64.dll")), Error::kNone);
  ResumeThread(child.hThread);
  EXPECT_EQ(finish(child), kFailFast);
}

// Does what Windows does, and Wine does not, for a program with an IFEO rule.
class CreatorUnderRule final : public inject::ProcessCreator {
 public:
  CreatorUnderRule() { std::filesystem::copy_file(test::program("launch_probe"), stub()); }

  [[nodiscard]] std::filesystem::path stub() const { return folder_ / "secheap-stub.exe"; }

  bool create(DWORD flags, PROCESS_INFORMATION& child) override {
    if ((flags & DEBUG_ONLY_THIS_PROCESS) == 0) return start(stub(), L"exit 1", flags, child);
    return start(test::program("launch_probe"), L"overflow exit 2", flags, child);
  }
  void refused(DWORD /*pid*/, std::string_view /*image*/, Error error) override {
    ADD_FAILURE() << describe(error);
  }

 private:
  test::TempDir folder_;
};

TEST(ChildProcess, AProtectedParentGetsTheRealChildNotTheStub) {
  CreatorUnderRule creator;
  PROCESS_INFORMATION child{};
  ASSERT_TRUE(create_child(creator, CREATE_SUSPENDED, child, options_for(Profile::kFast), own_file()));
  EXPECT_EQ(Path::of_process(child.hProcess).name(), L"launch_probe.exe");
  BOOL debugged = TRUE;
  EXPECT_TRUE(CheckRemoteDebuggerPresent(child.hProcess, &debugged) && !debugged);
  EXPECT_EQ(ResumeThread(child.hThread), 1U);
  EXPECT_EQ(finish(child), kFailFast);
}

TEST(ChildProcess, AChildThatItsParentWouldNotProtectKeepsItsRule) {
  CreatorUnderRule creator;
  Options options = options_for(Profile::kFast);
  options.children = Children::kNone;
  PROCESS_INFORMATION child{};
  ASSERT_TRUE(create_child(creator, 0, child, options, own_file()));
  EXPECT_EQ(finish(child), 1U);
}

}  // namespace
}  // namespace secheap
