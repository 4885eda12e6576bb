// The parts of a report that are plain functions. The Python files beside this one test whole processes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <random>
#include <thread>

#include "base/text.h"
#include "common/json.h"
#include "common/records.h"
#include "os/linux/file.h"
#include "os/linux/system.h"
#include "report/event.h"
#include "report/stacks.h"
#include "support/files.h"

namespace secheap {
namespace {

using testing::ElementsAreArray;

std::string json_of(std::string_view text) {
  Text<1024> out;
  write_json_string(out, text);
  return std::string(out.view());
}

TEST(JsonString, KeepsValidText) {
  const std::string text = "a\"b\\c\n\x1b\x7f \u0085 \u00e9 \u2028 \u65e5 \U0001F600";
  EXPECT_EQ(Json::parse(json_of(text)), text);
  EXPECT_EQ(json_of("\u2028\u0085"), R"("\u2028\u0085")");
}

TEST(JsonString, IsValidForAnyBytes) {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string bytes(random() % 8, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random() % 4 == 0 ? random() : random() | 0x80);
    ASSERT_TRUE(Json::accept(json_of(bytes))) << testing::PrintToString(bytes);
  }
}

TEST(EventTime, AgreesWithTheCLibrary) {
  std::mt19937 random(2);
  for (int round = 0; round < 2000; ++round) {
    const time_t seconds = round == 0 ? 4107542400 : static_cast<time_t>(random());  // 1 March 2100.
    char expected[32];
    std::strftime(expected, sizeof expected, "%FT%T.007Z", std::gmtime(&seconds));
    Text<32> time;
    write_time(time, static_cast<uint64_t>(seconds) * 1000 + 7);
    ASSERT_EQ(time.view(), expected);
  }
}

TEST(StackStore, GivesThreadsOneIdForOneStack) {
  std::vector<StackId> ids[4];
  std::vector<std::jthread> threads;
  for (auto& own : ids) {
    threads.emplace_back([&own] {
      for (uintptr_t i = 0; i < 2000; ++i) own.push_back(store_stack(std::array{i, i / 7, uintptr_t{3}}));
    });
  }
  threads.clear();
  for (const auto& own : ids) EXPECT_EQ(own, ids[0]);
  for (uintptr_t i = 0; i < 2000; ++i) {
    const auto frames = frames_of(ids[0][i]);
    ASSERT_THAT(std::vector(frames.begin(), frames.end()), ElementsAreArray({i, i / 7, uintptr_t{3}}));
  }
}

TEST(StackStore, KeepsWhatItHasOnceFull) {
  uintptr_t count = 0;
  const StackId first = store_stack(std::array{count});
  while (store_stack(std::array{++count}) != 0) ASSERT_LT(count, 2000000U);
  EXPECT_GT(count, 10000U);
  EXPECT_EQ(store_stack(std::array{uintptr_t{0}}), first);
  EXPECT_TRUE(frames_of(0).empty());
}

TEST(Syslog, GetsOneDatagramWithPriorityAndTag) {
  const test::TempDir folder;
  const std::string path = folder / "log";
  const os::File listener(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0));
  const auto descriptor = static_cast<int>(listener.descriptor());
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  ASSERT_EQ(bind(descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address), 0);

  for (const auto& [action, priority] :
       {std::pair{os::Action::kBlocked, "<11>"}, {os::Action::kAudited, "<12>"}}) {
    os::send_to_syslog(path, action, R"({"kind":"%s"})");
    char message[100] = {};
    recv(descriptor, message, sizeof message - 1, 0);
    EXPECT_EQ(message, priority + ("secheap[" + std::to_string(getpid())) + R"(]: {"kind":"%s"})");
  }
}

TEST(Syslog, MayBeAStream) {
  const test::TempDir folder;
  const std::string path = folder / "log";
  const os::File listener(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
  const auto descriptor = static_cast<int>(listener.descriptor());
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  ASSERT_EQ(bind(descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  ASSERT_EQ(listen(descriptor, 1), 0);

  ASSERT_TRUE(os::send_to_syslog(path, os::Action::kBlocked, "{}"));
  const os::File connection(accept(descriptor, nullptr, nullptr));
  std::string message(100, 'x');
  message.resize(
      static_cast<size_t>(recv(static_cast<int>(connection.descriptor()), message.data(), 100, 0)));
  EXPECT_EQ(message, "<11>secheap[" + std::to_string(getpid()) + "]: {}" + '\0');
}

FoundRecord found_with(void (*change)(Record&)) {
  Record record;
  record.header.magic = kRecordMagic;
  record.header.format = kRecordFormat;
  record.header.start = 77;
  record.shards[0].frees.bump();
  record.shards[kCounterShards - 1].frees.bump();
  change(record);
  return {{{5, 77}}, std::string(reinterpret_cast<const char*>(&record), sizeof record)};
}

TEST(StatusRecord, SumsItsShards) {
  EXPECT_EQ(decode(found_with([](Record&) {})).value().frees, 2U);
}

TEST(StatusRecord, OfAnEarlierProcessWithThatPidIsDropped) {
  EXPECT_FALSE(decode(found_with([](Record& record) { record.header.start = 76; })));
}

TEST(StatusRecord, WithAnyFieldOutOfRangeIsDropped) {
  for (const auto change : std::initializer_list<void (*)(Record&)>{
           [](Record& record) { record.header.magic = 0; },
           [](Record& record) { ++record.header.format; },
           [](Record& record) { record.header.reason = Reason{8}; },
           [](Record& record) { record.header.reason = Reason::kBlocked; },
           [](Record& record) { record.header.profile = Profile{5}; },
           [](Record& record) { record.header.requested_profile = Profile{5}; },
           [](Record& record) { record.header.on_violation = OnViolation{3}; },
           [](Record& record) { record.header.engine = Engine{2}; },
           [](Record& record) { record.header.version[0] = '\x1b'; },
       }) {
    EXPECT_FALSE(decode(found_with(change)));
  }
  FoundRecord cut = found_with([](Record&) {});
  cut.bytes.pop_back();
  EXPECT_FALSE(decode(cut));
}

}  // namespace
}  // namespace secheap
