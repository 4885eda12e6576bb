// Built with AddressSanitizer. With an argument it has a bug, which the sanitizer must be the one to find.
// With two, it runs the second as a command instead.
#include <cstdlib>

#ifdef OWN_OPTIONS
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() { return "exitcode=9"; }
#endif

int main(int argc, char** argv) {
  if (argc > 2) return std::system(argv[2]);
  auto* block = static_cast<char*>(std::calloc(1, 16));
  const char byte = block[14 + argc];
  std::free(block);
  return byte == 0 ? 0 : 1;
}
