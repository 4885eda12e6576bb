// Frees a block twice if its argument is "double-free". Otherwise it shows what it was given.
#include <cstdio>
#include <cstdlib>
#include <cstring>

int main(int argc, char** argv) {
  if (argc == 2 && std::strcmp(argv[1], "double-free") == 0) {
    void* volatile block = std::malloc(24);
    std::free(block);
    std::free(block);  // NOLINT(clang-analyzer-unix.Malloc)
    return 0;
  }
  for (int i = 0; i < argc; ++i) std::printf("[%s]", argv[i]);
  return 0;
}
