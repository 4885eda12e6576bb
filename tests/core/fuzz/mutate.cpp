// Gives a fuzz target the same mutations of its seed on every run, with no need for libFuzzer.
// Usage: TARGET SEED-FILE RUNS
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size);

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  std::ifstream file(argv[1], std::ios::binary);
  const std::string seed{std::istreambuf_iterator<char>(file), {}};
  if (seed.empty()) return 2;
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
  for (int runs = std::stoi(argv[2]); runs > 0; --runs) {
    std::string text = seed;
    for (size_t changes = 1 + random() % 3; changes > 0; --changes) {
      const size_t at = random() % (text.size() + 1);
      const size_t removed = random() % 32 == 0 ? text.size() : random() % 3;
      const size_t from = random() % seed.size();
      const size_t length = random() % 8 == 0 ? random() % 80 : random() % 2;
      text.replace(
          at, removed,
          random() % 4 == 0 ? std::string(1, static_cast<char>(random())) : seed.substr(from, length));
    }
    const std::vector<char> exact(text.begin(), text.end());
    LLVMFuzzerTestOneInput(exact.data(), exact.size());
  }
}
