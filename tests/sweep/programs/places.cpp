#include <chrono>
#include <thread>
#include <vector>

#include "subject.h"

namespace secheap::test {
namespace {

volatile uintptr_t global = 0;
thread_local volatile uintptr_t per_thread = 0;

void hold_at(const Victim& victim, volatile uintptr_t& place, bool by_realloc = false) {
  victim.point_from(place);
  victim.free_and_flood(by_realloc);
  place = 0;
}

void on_stack(const Victim& victim) {
  volatile uintptr_t local = 0;
  hold_at(victim, local);
}

void through_burst(const Victim& victim) {
  victim.point_from(global);
  victim.free_and_flood();
  require(!victim.comes_back_in_burst());
  global = 0;
}

// In its last word. The holder is freed with the pointer still in it.
template <size_t kSize>
void in_block(const Victim& victim) {
  auto* holder = static_cast<uintptr_t*>(std::calloc(1, kSize));
  victim.point_from(holder[kSize / sizeof *holder - 1]);
  victim.free_and_flood();
  std::free(holder);
}

// A signal frame that a pause has left on a stack would keep the pointer, so the thread ends by covering it.
void cover_signal_frames() {
  volatile char frames[64 * 1024];
  for (volatile char& byte : frames) byte = 0;
}

void in_register(const Victim& victim) {
  hold_in_thread(victim, [&](std::atomic<int>& is_ready, std::atomic<int>& is_over) {
    uintptr_t word = victim.inverted_pointer();
    asm volatile("not %0; movl $1, %1; 1: pause; cmpl $0, %2; je 1b; xor %0, %0"
                 : "+&r"(word), "=m"(is_ready)
                 : "m"(is_over)
                 : "cc");
  });
}

// In the upper half of an AVX register, where there is one.
void in_vector_register(const Victim& victim) {
  hold_in_thread(victim, [&](std::atomic<int>& is_ready, std::atomic<int>& is_over) {
    uintptr_t words[32 / sizeof(uintptr_t)];
    for (uintptr_t& word : words) word = UINTPTR_MAX;
    const bool has_avx = __builtin_cpu_supports("avx2");
    words[has_avx ? std::size(words) - 1 : 0] = victim.inverted_pointer();
    if (has_avx) {
      asm volatile(
          "vpcmpeqd %%ymm5, %%ymm5, %%ymm5; vpxor %2, %%ymm5, %%ymm5; movl $1, %0;"
          "1: pause; cmpl $0, %1; je 1b; vzeroall"
          : "=m"(is_ready)
          : "m"(is_over), "m"(words)
          : "cc", "xmm5");
    } else {
      asm volatile(
          "movups %2, %%xmm4; pcmpeqd %%xmm5, %%xmm5; pxor %%xmm4, %%xmm5; movl $1, %0;"
          "1: pause; cmpl $0, %1; je 1b; pxor %%xmm5, %%xmm5"
          : "=m"(is_ready)
          : "m"(is_over), "m"(words)
          : "cc", "xmm4", "xmm5");
    }
  });
}

void in_sleeping_thread(const Victim& victim) {
  hold_in_thread(victim, [&](std::atomic<int>& is_ready, std::atomic<int>& is_over) {
    volatile uintptr_t local = 0;
    victim.point_from(local);
    for (is_ready = 1; is_over == 0;) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    local = 0;
  });
}

void in_other_threads_data(const Victim& victim) {
  hold_in_thread(victim, [&](std::atomic<int>& is_ready, std::atomic<int>& is_over) {
    victim.point_from(per_thread);
    for (is_ready = 1; is_over == 0;) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    per_thread = 0;
  });
}

// It is in one place at a time, and jumps about so as to get behind the search.
void on_the_move(const Victim& victim) {
  std::vector<uintptr_t*> places(2000);
  for (size_t at = 0; at < places.size(); ++at)
    places[at] = static_cast<uintptr_t*>(std::calloc(1, 16 << (at % 13)));
  hold_in_thread(victim, [&](std::atomic<int>& is_ready, std::atomic<int>& is_over) {
    size_t at = 0;
    victim.point_from(*places[at]);
    for (is_ready = 1; is_over == 0;) {
      uintptr_t nothing = 0;
      const size_t next = (at + 767) % places.size();
      asm volatile("xchg %0, %2; xchg %1, %2" : "+m"(*places[at]), "+m"(*places[next]), "+r"(nothing));
      at = next;
      for (int rest = 0; rest < 200; ++rest) __builtin_ia32_pause();
    }
    *places[at] = 0;
  });
  for (uintptr_t* place : places) std::free(place);
}

}  // namespace

void hold_in_thread(const Victim& victim,
                    const std::function<void(std::atomic<int>&, std::atomic<int>&)>& hold) {
  std::atomic<int> is_ready{0};
  std::atomic<int> is_over{0};
  std::thread holder([&] {
    hold(is_ready, is_over);
    cover_signal_frames();
    for (is_ready = 2; is_over != 2;) __builtin_ia32_pause();
  });
  while (is_ready == 0) std::this_thread::yield();
  victim.free_and_flood();
  // Wine keeps the registers of its last suspension, even after the thread has ended.
  for (is_over = 1; is_ready != 2;) std::this_thread::yield();
  churn(16 * kMiB, victim.size());
  is_over = 2;
  holder.join();
}

Places common_places() {
  return {{"global", [](const Victim& victim) { hold_at(victim, global); }},
          {"realloc", [](const Victim& victim) { hold_at(victim, global, true); }},
          {"thread-local", in_other_threads_data},
          {"burst", through_burst},
          {"stack", on_stack},
          {"slot", in_block<48>},
          {"wide-slot", in_block<20000>},
          {"span", in_block<300000>},
          {"huge-block", in_block<3 * kMiB>},
          {"register", in_register},
          {"vector-register", in_vector_register},
          {"sleeping-thread", in_sleeping_thread},
          {"moving", on_the_move}};
}

}  // namespace secheap::test
