/* Names no function of SecHeap's, not even malloc, so --as-needed would drop the library. */
#include <dlfcn.h>

int main(void) {
  void* (*allocate)(size_t) = (void* (*)(size_t))dlsym(0, "malloc");
  void (*release)(void*) = (void (*)(void*))dlsym(0, "free");
  void* block = allocate(40);
  release(block);
  release(block);
  return 0;
}
