// Built with AddressSanitizer. With an argument it has a bug, which the sanitizer must be the one to find.
#include <cstdlib>

int main(int argc, char** /*argv*/) {
  auto* block = static_cast<char*>(std::calloc(1, 16));
  const int byte = block[14 + argc];
  std::free(block);
  return byte;
}
