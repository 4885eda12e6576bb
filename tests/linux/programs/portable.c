/* Usage: portable [quiet|hold]. A correct program that builds with any C library. It prints "done". */
#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* glibc has this since 2.25, and programs probe for it. */
__attribute__((weak)) ssize_t getrandom(void* bytes, size_t size, unsigned flags);

static void need(int condition, int code) {
  if (!condition) _exit(code);
}

static void wait_for(pid_t child) {
  int status = -1;
  need(waitpid(child, &status, 0) == child && status == 0, 10);
}

static int end_at_once(void* unused) { return unused != NULL; }

static void use_much_of_libc(void) {
  static char stack[65536];
  char* words[] = {"true", NULL};
  char* none[] = {NULL};
  char bytes[8];
  pid_t child = 0;
  void* aligned = NULL;
  need(posix_memalign(&aligned, 256, 100) == 0 && malloc_usable_size(aligned) >= 100, 11);
  free(aligned);
  need(getrandom == NULL || getrandom(bytes, sizeof bytes, 0) == sizeof bytes || errno == ENOSYS, 12);
  need(signal(SIGSEGV, SIG_DFL) == SIG_DFL && usleep(1) == 0 && getenv("NO_SUCH_VARIABLE") == NULL, 13);
  need(mprotect(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096, PROT_NONE) == 0, 14);
  wait_for(clone(end_at_once, stack + sizeof stack, SIGCHLD, NULL));
  need(posix_spawn(&child, "/bin/true", NULL, NULL, words, none) == 0, 15);
  wait_for(child);
#ifdef __GLIBC__
  need(mallinfo().arena > 0 && mallopt(M_TRIM_THRESHOLD, 1 << 20) == 1, 16);
#endif
}

int main(int count, char** words) {
  const char* mode = count > 1 ? words[1] : "";
  char* text = realloc(calloc(1, 100), 5000);
  need(strlen(strcat(memcpy(text, "do", 3), "ne\n")) == 5, 2);
  if (strcmp(mode, "quiet") == 0) {
    const pid_t child = fork();
    if (child == 0) execl(words[0], words[0], "last", NULL);
    wait_for(child);
    return 0;
  }
  if (count == 1) use_much_of_libc();
  need(write(1, text, 5) == 5, 3);
  if (strcmp(mode, "hold") == 0) need(read(0, text, 1) >= 0, 4);
  free(text);
  return 0;
}
