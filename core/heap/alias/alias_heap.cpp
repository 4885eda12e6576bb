#include "heap/alias/alias_heap.h"

namespace secheap::heap::alias {

void AliasHeap::start(size_t stock_count) {
  if (active_options().aliases == 0) return;
  auto* stocks = static_cast<AliasStock*>(os::allocate_metadata(stock_count * sizeof(AliasStock)));
  if (stocks == nullptr) return mapping_budget.fall_back("there is no memory for its records");
  for (size_t index = 0; index < stock_count; ++index) new (stocks + index) AliasStock(regions_, stock_count);
  stocks_ = {stocks, stock_count};
}

char* AliasHeap::allocate(size_t thread_number, const Request& request, Random& random) {
  char* block = request.size == 0 ? empty_blocks.allocate(request)
                                  : stocks_[thread_number % stocks_.size()].allocate(request, random);
  if (block == nullptr) mapping_budget.fall_back("the system refused memory for aliases");
  return block;
}

void AliasHeap::verify() {
  for (AliasStock& stock : stocks_) stock.verify();
}

void AliasHeap::at_fork(os::ForkStep step) {
  for (AliasStock& stock : stocks_) os::hold_across_fork(stock.mutex, step);
  empty_blocks.at_fork(step);
}

}  // namespace secheap::heap::alias
