/* Names no function of SecHeap's, not even malloc, so --as-needed would drop the library. */
#ifdef _WIN32
#include <stdlib.h>
#define FIND(name) name
#else
#include <dlfcn.h>
#define FIND(name) dlsym(0, #name)
#endif

int main(void) {
  void* (*allocate)(size_t) = (void* (*)(size_t))FIND(malloc);
  void (*release)(void*) = (void (*)(void*))FIND(free);
  void* block = allocate(40);
  release(block);
  release(block);
  return 0;
}
