// Input for the compiler workloads: ordinary use of the standard containers. It is compiled, never run.
#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

template <typename Key, typename Value>
class Table {
 public:
  void add(const Key& key, Value value) { rows_[key].push_back(std::make_shared<Value>(std::move(value))); }

  std::map<Key, size_t> count_if(const std::function<bool(const Value&)>& wanted) const {
    std::map<Key, size_t> counts;
    for (const auto& [key, values] : rows_) {
      counts[key] =
          std::count_if(values.begin(), values.end(), [&](const auto& value) { return wanted(*value); });
    }
    return counts;
  }

 private:
  std::unordered_map<Key, std::vector<std::shared_ptr<Value>>> rows_;
};

template class Table<std::string, std::vector<int>>;
template class Table<int, std::string>;
