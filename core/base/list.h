// An intrusive, doubly linked list that needs no constructor to run.
#pragma once

namespace secheap {

template <class T>
struct Link {
  T* next = nullptr;
  T* previous = nullptr;
};

template <class T, Link<T> T::* kLink>
class List {
 public:
  [[nodiscard]] bool empty() const { return first_ == nullptr; }
  [[nodiscard]] T* first() const { return first_; }
  [[nodiscard]] T* last() const { return last_; }
  static T* next(const T* item) { return (item->*kLink).next; }

  void push_front(T* item) { insert(item, nullptr, first_); }
  void push_back(T* item) { insert(item, last_, nullptr); }

  void remove(T* item) {
    const Link<T> link = item->*kLink;  // NOLINT(clang-analyzer-core.NonNullParamChecker): it is listed.
    (link.previous != nullptr ? (link.previous->*kLink).next : first_) = link.next;
    (link.next != nullptr ? (link.next->*kLink).previous : last_) = link.previous;
    item->*kLink = {};
  }

  T* pop_front() {
    T* item = first_;
    if (item != nullptr) remove(item);
    return item;
  }

 private:
  void insert(T* item, T* before, T* after) {
    item->*kLink = {after, before};
    (before != nullptr ? (before->*kLink).next : first_) = item;
    (after != nullptr ? (after->*kLink).previous : last_) = item;
  }

  T* first_ = nullptr;
  T* last_ = nullptr;
};

}  // namespace secheap
