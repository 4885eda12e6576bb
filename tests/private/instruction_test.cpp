#include "arch/x86/instruction.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

namespace secheap::arch {
namespace {

// ADDRESS:<tab>BYTES<tab>TEXT, for each instruction of glibc's.
TEST(Instructions, HaveTheLengthsAndTargetsThatObjdumpFinds) {
  const std::unique_ptr<FILE, int (*)(FILE*)> listing(
      popen("objdump -d -j .text --insn-width=16 /lib/x86_64-linux-gnu/libc.so.6", "r"),
      pclose);  // NOLINT(bugprone-command-processor)
  size_t count = 0;
  for (char line[512]; std::fgets(line, sizeof line, listing.get()) != nullptr;) {
    std::istringstream fields(line);
    std::string address;
    std::string bytes;
    std::string text;
    if (!std::getline(std::getline(std::getline(fields, address, '\t'), bytes, '\t'), text)) continue;
    std::vector<uint8_t> code;
    std::istringstream numbers(bytes);
    for (unsigned byte = 0; numbers >> std::hex >> byte;) code.push_back(static_cast<uint8_t>(byte));
    if (code[0] == 0x9B) continue;  // objdump joins fwait with the next.
    const size_t length = code.size();
    code.resize(32);
    const Instruction instruction = decode(code.data());
    ASSERT_EQ(instruction.length, length) << line;
    ASSERT_EQ(instruction.displacement_at != 0, text.find("(%rip)") != std::string::npos) << line;
    if (instruction.target != nullptr) {
      std::ostringstream target;
      target << ' ' << std::hex << std::stol(address, nullptr, 16) + (instruction.target - code.data())
             << ' ';
      ASSERT_NE(text.find(target.str()), std::string::npos) << line;
    }
    ++count;
  }
  EXPECT_GT(count, 100000U);
}

}  // namespace
}  // namespace secheap::arch
