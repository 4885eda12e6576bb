#include "common/terminal.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace secheap {
namespace {

TEST(Printable, KeepsOrdinaryText) {
  const std::string text = R"(C:\a b\"é日本😀".exe)";
  EXPECT_EQ(printable(text), text);
}

TEST(Printable, SpellsOutWhatSteersATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\r\n\x7f"), R"(a\x1b[2J\x0d\x0a\x7f)");
  EXPECT_EQ(printable("\xc2\x9b"), "\\u009b");
  EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae'} + "exe"), "\\u202eexe");
}

TEST(Printable, SpellsOutWhatIsNotUtf8) {
  EXPECT_EQ(printable("\x9b"), R"(\x9b)");
  EXPECT_EQ(printable("\xc0\x9b"), R"(\xc0\x9b)");
  EXPECT_EQ(printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");
  EXPECT_EQ(printable("\xe6\x97"), R"(\xe6\x97)");
}

TEST(Printable, LeavesNothingToEscapeInRandomBytes) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes(random() % 12, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string shown = printable(bytes);
    ASSERT_EQ(printable(shown), shown);
    ASSERT_TRUE(std::ranges::none_of(shown, [](unsigned char byte) { return byte < ' '; }));
  }
}

TEST(Table, AlignsByCharactersAfterEscaping) {
  EXPECT_EQ(format_table({{"A", "B"}, {"é\n", "x"}}), "A      B\né\\x0a  x\n");
}

}  // namespace
}  // namespace secheap
