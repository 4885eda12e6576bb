/* Usage: mixer_host PLUGIN|- WORDS...
   Runs mixer.cpp, which is linked in or is in the plugin. Then it prints its pid, and waits for a line. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char** words) {
  void* library = count > 1 && words[1][0] != '-' ? dlopen(words[1], RTLD_NOW) : NULL;
  void (*mix)(void*, char**) = (void (*)(void*, char**))dlsym(library, "mix");
  mix(library, words + 2);
  printf("%d\n", getpid());
  fflush(stdout);
  getchar();
  return 0;
}
