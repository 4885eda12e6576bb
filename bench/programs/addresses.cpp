// Usage: bench_addresses LIVE SIZE COUNT
//
// Allocates COUNT blocks of SIZE bytes, and frees the oldest whenever more than LIVE are held. It writes
// their addresses to standard output as 64-bit words, for bench/entropy to study.
#include <cstdio>
#include <cstdlib>
#include <vector>

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const size_t live = std::strtoul(argv[1], nullptr, 10);
  const size_t size = std::strtoul(argv[2], nullptr, 10);
  std::vector<void*> blocks(std::strtoul(argv[3], nullptr, 10));

  for (size_t i = 0; i < blocks.size(); ++i) {
    blocks[i] = std::malloc(size);
    if (blocks[i] == nullptr) return 1;
    if (i >= live) std::free(blocks[i - live]);
  }
  return std::fwrite(static_cast<void*>(blocks.data()), sizeof(void*), blocks.size(), stdout) == blocks.size()
             ? 0
             : 1;
}
