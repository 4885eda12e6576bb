// Two everyday heap bugs that glibc lets pass. scripts/demo runs them without and with SecHeap.
#include <cstdio>
#include <cstdlib>
#include <cstring>

// NOLINTBEGIN(bugprone-not-null-terminated-result,clang-analyzer-unix.Malloc): the bugs are the point.
namespace {

struct Account {
  const char* owner;
  long balance;
};

Account* open_account(const char* owner, long balance) {
  auto* account = static_cast<Account*>(std::malloc(sizeof(Account)));
  *account = {owner, balance};
  return account;
}

void double_free() {
  Account* closed = open_account("first", 0);
  std::free(closed);
  Account* savings = open_account("savings", 5000);
  std::free(closed);  // The bug. By now the memory may be that of `savings`.
  Account* guest = open_account("guest", 1);
  std::printf("The savings account should hold 5000. It holds %ld and belongs to '%s'.\n", savings->balance,
              savings->owner);
  std::free(guest);
}

void overflow() {
  const char* name = "hello, world";
  auto* copy = static_cast<char*>(std::malloc(std::strlen(name)));  // The bug: no room for the NUL.
  std::strcpy(copy, name);
  std::free(copy);
  std::puts("Wrote 13 bytes into a block of 12, and nothing noticed.");
}

}  // namespace
// NOLINTEND(bugprone-not-null-terminated-result,clang-analyzer-unix.Malloc)

int main(int argc, char** argv) {
  if (argc == 2 && std::strcmp(argv[1], "double-free") == 0) {
    double_free();
  } else if (argc == 2 && std::strcmp(argv[1], "overflow") == 0) {
    overflow();
  } else {
    std::fputs("usage: buggy double-free|overflow\n", stderr);
    return 2;
  }
}
