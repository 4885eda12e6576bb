/* An allocator that SecHeap does not know. With ONLY_STANDARD it exports only the standard functions. */
#include <stdlib.h>
#include <string.h>

static _Alignas(16) char arena[1 << 30];
static size_t used;

#ifdef ONLY_STANDARD
#define OWN static
#else
#define OWN
#endif

OWN void* odd_allocate(size_t size) {
  size_t* block = (size_t*)(arena + used) + 2;
  used += (size + 31) / 16 * 16;
  block[-1] = size;
  return block;
}

OWN size_t odd_measure(void* block) {
  if ((size_t)((char*)block - arena) >= sizeof arena) abort();
  return ((size_t*)block)[-1];
}

OWN void odd_release(void* block) {
  if (block != NULL) odd_measure(block);
}

void* malloc(size_t size) { return odd_allocate(size); }
void* calloc(size_t count, size_t size) { return odd_allocate(count * size); }
void free(void* block) { odd_release(block); }
size_t malloc_usable_size(void* block) { return odd_measure(block); }

int posix_memalign(void** block, size_t alignment, size_t size) {
  *block = odd_allocate(size);
  return alignment > 16;
}

void* realloc(void* block, size_t size) {
  const size_t old_size = block == NULL ? 0 : odd_measure(block);
  return size <= old_size ? block : memcpy(odd_allocate(size), block, old_size);
}
