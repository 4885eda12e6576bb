#include <fcntl.h>
#include <io.h>

#include <cwchar>
#include <initializer_list>

#include "probe.h"

namespace probe {
namespace {

void print(const wchar_t* text) {
  char utf8[4096];
  WideCharToMultiByte(CP_UTF8, 0, text, -1, utf8, sizeof utf8, nullptr, nullptr);
  std::printf("[%s]", utf8);
}

void echo(Words& words) {
  while (*words != nullptr) print(*words++);
}

void echo_line(Words& words) {
  print(GetCommandLineW());
  while (*words != nullptr) ++words;
}

void copy_streams(Words& /*words*/) {
  for (int byte = std::getchar(); byte != EOF; byte = std::getchar()) std::putchar(byte);
  std::fputs("to stderr", stderr);
}

void show(Words& /*words*/) {
  const bool wide = sizeof(void*) == 8;
  const bool hooked = GetModuleHandleW(wide ? L"secheap64.dll" : L"secheap32.dll") != nullptr;
  std::printf("%d %s\n", wide ? 64 : 32, hooked ? "hooked" : "plain");
  std::fflush(stdout);
}

void show_pid(Words& /*words*/) {
  std::printf("%lu\n", GetCurrentProcessId());
  std::fflush(stdout);
}

void free_twice(void* block) {
  HeapFree(GetProcessHeap(), 0, block);
  HeapFree(GetProcessHeap(), 0, block);
  say("survived");
}

void* kept_block = nullptr;

void keep_block(Words& /*words*/) { kept_block = HeapAlloc(GetProcessHeap(), 0, 40); }
void double_free_kept(Words& /*words*/) { free_twice(kept_block); }
void double_free(Words& /*words*/) { free_twice(HeapAlloc(GetProcessHeap(), 0, 24)); }

void overflow(Words& /*words*/) {
  auto* block = static_cast<char*>(HeapAlloc(GetProcessHeap(), 0, 21));
  block[21] = 'x';
  HeapFree(GetProcessHeap(), 0, block);
  say("survived");
}

// Sends Ctrl-C to the whole console, and outlives it for long enough that a launcher would have died of it.
void interrupt(Words& /*words*/) {
  static HANDLE handled = CreateEventW(nullptr, TRUE, FALSE, nullptr);
  struct Handler {
    static BOOL WINAPI on_event(DWORD /*event*/) { return SetEvent(handled); }
  };
  SetConsoleCtrlHandler(Handler::on_event, TRUE);
  require(GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0), "GenerateConsoleCtrlEvent");
  require(WaitForSingleObject(handled, 60000) == WAIT_OBJECT_0, "waiting for Ctrl-C");
  Sleep(300);
}

void exit_with(Words& words) { std::exit(static_cast<int>(std::wcstoul(*words, nullptr, 0))); }

void take_steps(Words words);

// Takes one line of steps at a time from standard input, and answers each with "done".
void serve(Words& /*words*/) {
  for (char line[2048]; std::fgets(line, sizeof line, stdin) != nullptr; say("done")) {
    wchar_t wide[2048];
    MultiByteToWideChar(CP_UTF8, 0, line, -1, wide, 2048);
    wchar_t* words[32]{};
    size_t count = 0;
    for (wchar_t *at = wide, *end = nullptr; (end = std::wcspbrk(at, L"\t\n")) != nullptr; at = end + 1) {
      *end = L'\0';
      words[count++] = at;
    }
    take_steps(words);
  }
}

constexpr struct {
  const wchar_t* name;
  void (*take)(Words&);
} kSteps[] = {
    {L"echo", echo},
    {L"line", echo_line},
    {L"streams", copy_streams},
    {L"show", show},
    {L"pid", show_pid},
    {L"keep", keep_block},
    {L"double-free-kept", double_free_kept},
    {L"double-free", double_free},
    {L"overflow", overflow},
    {L"interrupt", interrupt},
    {L"exit", exit_with},
    {L"serve", serve},
    {L"spawn", spawn},
    {L"lend", lend},
    {L"give-back", give_back},
    {L"embed", embed_manifest},
    {L"access", show_access},
    {L"fake-policy", fake_policy},
    {L"start-churn", start_churn},
    {L"stop-churn", stop_churn},
    {L"hold-loader-lock", hold_loader_lock},
    {L"release-loader-lock", release_loader_lock},
    {L"exit-on-next-dll", exit_on_next_dll},
    {L"deny-access", deny_access},
};

void take_steps(Words words) {
  while (*words != nullptr) {
    const auto* step = kSteps;
    while (std::wcscmp(step->name, *words) != 0)
      require(++step != kSteps + ARRAYSIZE(kSteps), "finding a step");
    step->take(++words);
  }
}

}  // namespace
}  // namespace probe

int wmain(int /*argc*/, wchar_t** argv) {
  for (const int stream : {0, 1, 2}) _setmode(stream, _O_BINARY);
  probe::take_steps(argv + 1);
  return 0;
}
