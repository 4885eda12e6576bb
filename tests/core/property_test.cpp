#include <rapidcheck.h>

#include <map>

#include "config/options.h"
#include "core_test.h"
#include "heap/front/heap.h"

namespace secheap::test {
namespace {

// Set RC_PARAMS for another seed, or more cases.
template <class Property>
bool holds(Property property) {
  setenv("RC_PARAMS", "seed=1 max_success=100", 0);
  return rc::check(property);
}

// What a heap must do, as a map from each live block to its contents.
class Model {
 public:
  ~Model() {
    for (const auto& entry : blocks_) release(entry.first);
  }

  void step(uint8_t choice, uint32_t which, uint32_t size_bits) {
    const size_t size = size_from(size_bits);
    switch (blocks_.empty() ? choice % 3 : choice % 8) {
      case 0:
        return adopt(allocate(size), size, "");
      case 1:
        return adopt(heap::allocate_zeroed(size, 0), size, std::string(size, '\0'));
      case 2:
        return align(size, size_t{1} << which % 18);
      case 3:
      case 4: {
        auto [block, contents] = take(which);
        return adopt(heap::reallocate(block, size, 0), size, contents);
      }
      case 5: {
        auto [block, contents] = take(which);
        const size_t wanted = size_bits % (contents.size() + contents.size() / 8 + 32);
        const bool resized = heap::resize_in_place(block, wanted, 0);
        RC_ASSERT(resized || wanted > contents.size());
        return adopt(block, resized ? wanted : contents.size(), contents);
      }
      default:
        char* block = take(which).first;
        release(block);
        RC_ASSERT(heap::find(block).state != BlockState::kLive);
        if (choice % 64 == 7) heap::trim();
    }
  }

  void check_all() const {
    for (const auto& [block, contents] : blocks_) check(block, contents);
    heap::verify_heap();
  }

 private:
  // Most are small, and many lie next to a power of two.
  static size_t size_from(uint32_t bits) {
    const size_t scale = size_t{1} << (bits % 8 == 0 ? bits / 8 % 22 : bits / 8 % 13);
    return bits % 3 == 0 ? larger<size_t>(scale + bits / 256 % 6, 3) - 3 : bits / 256 % scale;
  }

  static void check(char* block, const std::string& contents) {
    RC_ASSERT(heap::is_intact(block) && heap::size_of(block) == contents.size());
    RC_ASSERT(heap::find(block + contents.size() / 2).start - block == 0);
    RC_ASSERT(std::memcmp(block, contents.data(), contents.size()) == 0);
  }

  void align(size_t size, size_t alignment) {
    void* block = heap::allocate_aligned(size, alignment, 0);
    RC_ASSERT(address_of(block) % alignment == 0U);
    adopt(block, size, "");
  }

  // The block must begin with as much of `inherited` as fits.
  void adopt(void* address, size_t size, const std::string& inherited) {
    auto* block = static_cast<char*>(address);
    RC_ASSERT(address_of(block) != 0U && address_of(block) % kMinAlignment == 0U);
    RC_ASSERT(std::memcmp(block, inherited.data(), smaller(size, inherited.size())) == 0);
    const auto next = blocks_.lower_bound(block);
    const bool clear_of_next = next == blocks_.end() || block + size < next->first;
    const bool clear_of_last =
        next == blocks_.begin() || std::prev(next)->first + std::prev(next)->second.size() < block;
    RC_ASSERT(clear_of_next && clear_of_last);
    std::memset(block, 1 + ++fills_ % 255, size);
    blocks_.emplace(block, std::string(block, size));
  }

  std::pair<char*, std::string> take(uint32_t which) {
    auto node = blocks_.extract(std::next(blocks_.begin(), static_cast<long>(which % blocks_.size())));
    check(node.key(), node.mapped());
    return {node.key(), std::move(node.mapped())};
  }

  std::map<char*, std::string> blocks_;
  int fills_ = 0;
};

using HeapModel = CoreTest;

TEST_F(HeapModel, AgreesWithTheHeapOnAnySequenceOfCalls) {
  EXPECT_TRUE(holds([] {
    const auto calls = *rc::gen::scale(
        8, rc::gen::container<std::vector<uint64_t>>(rc::gen::resize(100, rc::gen::arbitrary<uint64_t>())));
    Model model;
    for (const uint64_t call : calls)
      model.step(static_cast<uint8_t>(call), call >> 8 & 0xFFFFFF, static_cast<uint32_t>(call >> 32));
    model.check_all();
  }));
}

TEST(OptionsText, GivesAnyOptionsBack) {
  EXPECT_TRUE(holds([] {
    Options options{};
    for (const OptionSpec& spec : option_table()) {
      if (spec.offset == offsetof(Options, tolerate)) {
        TextWriter(options.tolerate, sizeof options.tolerate) << *rc::gen::element("", "overflow@a:'\".so");
      } else if (spec.type == OptionType::kText) {
        const auto text =
            *rc::gen::container<std::string>(rc::gen::elementOf(std::string(":='\" \t\\a\xC3")));
        text.copy(reinterpret_cast<char*>(&options) + spec.offset, kTextOptionCapacity - 1);
      } else {
        const auto end = spec.choices.empty() ? spec.limit + 1 : static_cast<uint32_t>(spec.choices.size());
        set_number(options, spec, *rc::gen::resize(100, rc::gen::inRange(spec.least, end)));
      }
    }
    RC_PRE(options.over_provision != 1U);
    if (options.heap == HeapChoice::kSystem || options.aliases != 0) options.pointer_sweep = 0;
    if (options.quarantine_min > options.quarantine_max)
      std::swap(options.quarantine_min, options.quarantine_max);
    Text<kMaxOptionsText> text;
    write_options(text, options);
    Options read{};
    RC_ASSERT(parse_options(text.view(), read, [](void*, std::string_view) {}, nullptr));
    RC_ASSERT(std::memcmp(&read, &options, sizeof read) == 0);
  }));
}

}  // namespace
}  // namespace secheap::test
