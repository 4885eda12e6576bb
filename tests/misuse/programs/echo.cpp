// Echoes a request, and trusts the length that the request claims. Usage: misuse_echo PAYLOAD LENGTH
#include <cstdio>
#include <cstdlib>
#include <cstring>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const size_t actual = std::strlen(argv[1]);
  const size_t claimed = std::strtoul(argv[2], nullptr, 10);
  void* request = std::memcpy(std::malloc(actual), argv[1], actual);
  void* reply = std::memcpy(std::malloc(claimed), request, claimed);
  std::fwrite(reply, 1, claimed, stdout);
  std::free(reply);
  std::free(request);
}
