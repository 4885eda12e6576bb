// Ordinary C++ bugs that end in a fault. `faults IGNORED STEP...` takes each step, and then prints "done".
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#endif

namespace {

// The compiler loses sight of a pointer here, so it neither drops a mistake nor warns of it.
template <class T>
T* hidden(T* pointer) {
  T* volatile copy = pointer;
  return copy;
}

volatile size_t sink = 0;

struct Shape {
  virtual ~Shape() = default;
  [[nodiscard]] virtual size_t corners() const { return 4; }
};

// Its size is the same on all targets.
struct alignas(8) Widget : Shape {
  alignas(8) void (*on_click)() = [] {};
  alignas(8) Shape* outline = nullptr;
  alignas(8) char name[176] = "button";
};
static_assert(sizeof(Widget) == 200);

struct Document {
  std::function<void()> on_save = [] {};
  std::string title = std::string(40, 't');
  std::shared_ptr<int> pages = std::make_shared<int>(1);
};

template <class T>
T* deleted() {
  T* object = hidden(new T);
  delete hidden(object);
  return object;
}

void check(bool is_true) {
  if (!is_true) std::exit(9);
}

char* freed_block(size_t size) {
  auto* block = static_cast<char*>(hidden(std::malloc(size)));
  std::memset(hidden(block), 'x', size);
  std::free(hidden(block));
  return block;
}

char* pointer_in(char* block) { return *reinterpret_cast<char* volatile*>(block); }

void iterate_stale_list() {
  std::list<int> numbers{1, 2, 3};
  const auto first = numbers.begin();
  hidden(&numbers)->pop_front();
  sink = static_cast<size_t>(*std::next(first));
}

void iterate_stale_map() {
  std::map<int, int> numbers{{1, 1}, {2, 2}};
  const auto first = numbers.begin();
  hidden(&numbers)->erase(first);
  sink = static_cast<size_t>(std::next(first)->second);
}

void iterate_stale_vector() {
  Shape shape;
  std::vector<Shape*> shapes(5, &shape);
  const auto last = shapes.end() - 1;
  hidden(&shapes)->resize(100);
  sink = (*last)->corners();
}

void use_what_a_thread_freed() {
  Widget* widget = hidden(new Widget);
  std::thread([widget] { delete widget; }).join();
  sink = widget->corners();
}

// Sizes on both sides of each change in how a block is wiped. The memory passes from one size to the next.
void churn() {
  for (const size_t size :
       {8U, 126U, 127U, 200U, 254U, 255U, 270U, 1000U, 4000U, 9000U, 70000U, 200000U, 40U}) {
    std::vector<char*> blocks(std::min<size_t>(20000, 6000000 / size));
    for (int round = 0; round < 2; ++round) {
      for (char*& block : blocks) {
        block = static_cast<char*>(hidden(std::calloc(1, size)));
        check(block[0] == 0 && std::memcmp(block, block + 1, size - 1) == 0);
        std::memset(block, 'x', size);
      }
      for (char* block : blocks) std::free(block);
    }
  }
}

void read_freed_bytes() {
  const char* block = freed_block(400);
  check(block[0] == 0 && block[1] == 0 && block[255] != 0);
  for (size_t at = 256; at < 400; ++at) check(block[at] == 0);
}

void leave_quietly(int /*signal*/) { std::_Exit(7); }
void read_null() { sink = *hidden<size_t>(nullptr); }

#ifdef _WIN32
LONG WINAPI open_page(EXCEPTION_POINTERS* exception) {
  void* page = hidden<char>(nullptr) + exception->ExceptionRecord->ExceptionInformation[1];
  const bool is_open = page != nullptr && VirtualAlloc(page, 1, MEM_COMMIT, PAGE_READWRITE) != nullptr;
  return is_open ? EXCEPTION_CONTINUE_EXECUTION : EXCEPTION_CONTINUE_SEARCH;
}
void handle_faults() {
  SetUnhandledExceptionFilter(open_page);
  check(SetUnhandledExceptionFilter(open_page) == open_page);
}
char* closed_page() { return static_cast<char*>(VirtualAlloc(nullptr, 1, MEM_RESERVE, PAGE_NOACCESS)); }
#else
void handle_faults() {
  struct sigaction action = {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int number, siginfo_t* info, void* /*context*/) {
    if (mprotect(info->si_addr, 1, PROT_READ) != 0) std::signal(number, SIG_DFL);
  };
  sigaction(SIGSEGV, &action, nullptr);
}
char* closed_page() {
  return static_cast<char*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}
#endif

size_t read_byte(const char* byte) { return static_cast<size_t>(*hidden(byte)); }

const std::map<std::string, void (*)()> kSteps = {
    {"virtual", [] { sink = deleted<Widget>()->corners(); }},
    {"callback",
     [] {
       deleted<Widget>()->on_click();
       sink = 0;
     }},
    {"member", [] { sink = deleted<Widget>()->outline->corners(); }},
    {"delete", [] { delete deleted<Widget>(); }},
    {"thread", use_what_a_thread_freed},
    {"function", [] { deleted<Document>()->on_save(); }},
    {"string", [] { sink = std::strlen(deleted<Document>()->title.c_str()); }},
    {"shared", [] { sink = static_cast<size_t>(*std::shared_ptr(deleted<Document>()->pages)); }},
    {"list", iterate_stale_list},
    {"map", iterate_stale_map},
    {"vector", iterate_stale_vector},
    {"before", [] { sink = read_byte(pointer_in(freed_block(52)) - 24); }},
    {"span", [] { sink = read_byte(pointer_in(freed_block(100000))); }},
    {"free", [] { std::free(pointer_in(freed_block(52))); }},
    {"realloc", [] { hidden(std::realloc(pointer_in(freed_block(52)), 8)); }},
    {"copy", [] { std::memcpy(hidden(std::malloc(99999)), pointer_in(freed_block(52)), 99999 + sink); }},
    {"zero", [] { freed_block(52)[sizeof(void*) - 1] = 0; }},
    {"bytes", read_freed_bytes},
    {"churn", churn},
    {"null", read_null},
    {"below-null", [] { sink = read_byte(hidden<char>(nullptr) - 8); }},
    {"call-null",
     [] {
       hidden<void()>(nullptr)();
       sink = 0;
     }},
    {"divide", [] { sink = (sink + 7) / sink; }},
    {"exit-on-fault", [] { std::signal(SIGSEGV, leave_quietly); }},
    {"handle", handle_faults},
    {"closed", [] { sink = read_byte(closed_page()); }},
#ifndef _WIN32
    {"kernel", [] { sink = read_byte(hidden<char>(nullptr) - (uintptr_t{7} << 44)); }},
    {"trap", [] { __builtin_trap(); }},
    {"bus",
     [] {
       sink = read_byte(static_cast<char*>(mmap(nullptr, 1, PROT_READ, MAP_SHARED, memfd_create("", 0), 0)));
     }},
    {"send", [] { std::raise(SIGFPE); }},
#endif
};

}  // namespace

int main(int count, char** words) {
#ifdef _WIN32
  SetErrorMode(SEM_NOGPFAULTERRORBOX);
#endif
  for (int at = 2; at < count; ++at) kSteps.at(words[at])();
  std::puts("done");
}
