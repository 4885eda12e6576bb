// A pool allocator with a free list, protected by two calls. Give it an argument, and it uses a message that
// it has already put back:
//
//   SECHEAP_OPTIONS=profile=strict build/linux/examples/pool stale
#include <secheap/secheap.h>

#include <cstdio>

namespace {

struct Message {
  Message* next_free;
  const char* text;
};

class MessagePool {
 public:
  MessagePool() {
    for (Message& slot : slots_) push(&slot);
  }
  ~MessagePool() { secheap_pool_destroy(protection_); }
  MessagePool(const MessagePool&) = delete;
  MessagePool& operator=(const MessagePool&) = delete;

  Message* get() {
    Message* slot = first_free_;
    if (slot == nullptr || protection_ == nullptr) return nullptr;
    void* message = secheap_pool_wrap(protection_, slot, sizeof *slot, alignof(Message));
    if (message != nullptr) first_free_ = slot->next_free;
    return static_cast<Message*>(message);
  }

  void put(Message* message) {
    if (void* slot = secheap_pool_unwrap(protection_, message)) push(static_cast<Message*>(slot));
  }

 private:
  void push(Message* slot) {
    slot->next_free = first_free_;
    first_free_ = slot;
  }

  Message slots_[64]{};
  Message* first_free_ = nullptr;
  secheap_pool* protection_ = secheap_pool_create();
};

}  // namespace

int main(int argc, char** /*argv*/) {
  MessagePool pool;
  Message* first = pool.get();
  if (first == nullptr) return 1;
  first->text = "first";
  pool.put(first);

  // It gets the same slot, but another address.
  Message* second = pool.get();
  if (second == nullptr) return 1;
  second->text = "second";
  std::puts(argc > 1 ? first->text : second->text);
  pool.put(second);
  return 0;
}
