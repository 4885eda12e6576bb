// The thread holds a robust mutex, which the kernel marks when it ends. None of this takes a system call.
#include "os/thread_watch.h"

#include <pthread.h>

#include <cerrno>

namespace secheap::os {
namespace {

pthread_mutex_t* mutex_in(uint64_t (&state)[5]) {
  static_assert(sizeof(pthread_mutex_t) <= sizeof state);
  return reinterpret_cast<pthread_mutex_t*>(state);
}

}  // namespace

void ThreadWatch::begin() {
  pthread_mutexattr_t robust;
  is_watching_ = pthread_mutexattr_init(&robust) == 0 &&
                 pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST) == 0 &&
                 pthread_mutex_init(mutex_in(state_), &robust) == 0 &&
                 pthread_mutex_trylock(mutex_in(state_)) == 0;
}

void ThreadWatch::end() {
  if (is_watching_) pthread_mutex_unlock(mutex_in(state_));
  is_watching_ = false;
}

bool ThreadWatch::has_ended() {
  if (!is_watching_ || pthread_mutex_trylock(mutex_in(state_)) != EOWNERDEAD) return false;
  pthread_mutex_consistent(mutex_in(state_));
  end();
  return true;
}

}  // namespace secheap::os
