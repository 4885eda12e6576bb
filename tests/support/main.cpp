#include <gmock/gmock.h>

int main(int argc, char** argv) {
  // A death test starts a new process, so it shares no heap state or threads with the suite.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
