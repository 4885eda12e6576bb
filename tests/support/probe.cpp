// Shows process_test.cpp what a child receives.
#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) std::printf("[%s]", argv[i]);
  for (int byte = std::getchar(); byte != EOF; byte = std::getchar()) std::putchar(byte);
  if (const char* value = std::getenv("PROBE")) std::fputs(value, stderr);
  return argc;
}
