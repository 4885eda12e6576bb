/* SecHeap's C interface. Every function may be called from any thread. */
#ifndef SECHEAP_SECHEAP_H
#define SECHEAP_SECHEAP_H

#include <stddef.h> /* NOLINT(modernize-deprecated-headers) */
#include <stdint.h> /* NOLINT(modernize-deprecated-headers) */

#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif
#ifdef __cplusplus
extern "C" {
#endif

/* 1 if this process's malloc and free go through SecHeap, else 0. */
int secheap_is_active(void);

/* Such as "0.1.0". */
const char* secheap_version(void);

/* Fields are only ever added at the end. */
struct secheap_stats {
  uint64_t allocations;
  uint64_t frees;
  uint64_t violations;
  uint64_t mapped_bytes; /* Address space that holds SecHeap's blocks. */
};

/* Pass sizeof(struct secheap_stats) as `size`. Fields that this library does not know become zero. */
void secheap_get_stats(struct secheap_stats* stats, size_t size);

/* Blocks from the secure heap, under every profile. They return NULL when memory has run out, or when
 * `alignment` is no power of two. Size 0 gives a live block. */
void* secheap_malloc(size_t size);
void* secheap_calloc(size_t count, size_t size);
void* secheap_aligned_alloc(size_t alignment, size_t size);
void* secheap_realloc(void* block, size_t size);
void secheap_free(void* block);

/* The size that was asked for, or 0 if `block` is no live block. */
size_t secheap_usable_size(const void* block);

/* Protection for a program's own pool allocator. The pool keeps its memory and its lists, and hands out a
 * block of the secure heap in place of each slot. Calls on one pool must not overlap: make them under its
 * lock. */
struct secheap_pool;

/* NULL when memory has run out. */
struct secheap_pool* secheap_pool_create(void);
/* A block that stands in for `slot`, and starts with a copy of its `size` bytes. `slot` may be NULL, and
 * `alignment` 0 for that of malloc. NULL when memory has run out, or when `alignment` is no power of two. */
void* secheap_pool_wrap(struct secheap_pool* pool, void* slot, size_t size, size_t alignment);
/* Copies the block back into its slot, frees it, and returns the slot. NULL for NULL, and in audit mode for
 * what is no live block of this pool. */
void* secheap_pool_unwrap(struct secheap_pool* pool, void* block);
/* Frees all of the pool's blocks, and leaves their slots untouched. */
void secheap_pool_reset(struct secheap_pool* pool);
/* As secheap_pool_reset, and frees the pool. It accepts NULL. */
void secheap_pool_destroy(struct secheap_pool* pool);

#ifdef __cplusplus
}
#endif
#ifdef __GNUC__
#pragma GCC visibility pop
#endif

#endif
