// Symbol servers through curl, and debuginfod through elfutils' client. Neither is needed until it is used.
#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <memory>

#include "symbols/finder.h"
#include "symbols/readers.h"

namespace secheap {
namespace {

constexpr const char* kDebuginfodUrls = "DEBUGINFOD_URLS";

template <class Function>
Function* debuginfod_function(const char* name) {
  static void* const library = dlopen("libdebuginfod.so.1", RTLD_NOW);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) throw std::runtime_error("elfutils' libdebuginfod.so.1 is not installed");
  return reinterpret_cast<Function*>(function);
}

// The client's own timeout starts only with a connection, for which it would wait five minutes.
std::chrono::steady_clock::time_point answer_deadline;
bool is_past_deadline = false;

int cancel_if_unanswered(void* client, long /*done*/, long /*total*/) {
  is_past_deadline = std::chrono::steady_clock::now() > answer_deadline &&
                     debuginfod_function<const char*(void*)>("debuginfod_get_url")(client) == nullptr;
  return is_past_deadline ? 1 : 0;
}

}  // namespace

bool download(const std::string& url, const fs::path& file) {
  const std::string silence = std::to_string(kSilentSeconds);
  const std::optional<std::string> output = output_of_tool({"curl",
                                                            "--silent",
                                                            "--globoff",
                                                            "--location",
                                                            "--proto",
                                                            "=http,https",
                                                            "--connect-timeout",
                                                            silence,
                                                            "--speed-time",
                                                            silence,
                                                            "--speed-limit",
                                                            "1024",
                                                            "--max-time",
                                                            std::to_string(kDownloadSeconds),
                                                            "--write-out",
                                                            "%{http_code}%{errormsg}",
                                                            "--output",
                                                            absolute(file).string(),
                                                            "--url",
                                                            url});
  if (!output || output->size() < 3) throw std::runtime_error("fetching needs curl on the PATH");
  if (*output == "200") return true;
  if (*output == "403" || *output == "404") return false;
  throw std::runtime_error(output->size() > 3 ? output->substr(3) : "it answers with HTTP status " + *output);
}

std::optional<fs::path> ask_debuginfod(const std::string& id) {
  // Unless the user has chosen otherwise. The client's defaults wait three times 90 seconds.
  setenv("DEBUGINFOD_TIMEOUT", std::to_string(kSilentSeconds).c_str(), 0);
  setenv("DEBUGINFOD_MAXTIME", std::to_string(kDownloadSeconds).c_str(), 0);
  setenv("DEBUGINFOD_RETRY_LIMIT", "0", 0);
  const int timeout = std::atoi(environment_variable("DEBUGINFOD_TIMEOUT").value_or("").c_str());
  answer_deadline =
      std::chrono::steady_clock::now() + 2 * std::chrono::seconds(timeout > 0 ? timeout : kDownloadSeconds);

  const std::unique_ptr<void, void (*)(void*)> client(debuginfod_function<void*()>("debuginfod_begin")(),
                                                      debuginfod_function<void(void*)>("debuginfod_end"));
  if (!client) throw std::runtime_error("its client cannot start");
  debuginfod_function<void(void*, int (*)(void*, long, long))>("debuginfod_set_progressfn")(
      client.get(), cancel_if_unanswered);
  char* path = nullptr;
  const int result = debuginfod_function<int(void*, const char*, int, char**)>("debuginfod_find_debuginfo")(
      client.get(), id.c_str(), 0, &path);
  if (result < 0 && (is_past_deadline || result == -ETIME))
    throw std::runtime_error("it does not answer in time");
  if (result == -ENOENT) return std::nullopt;
  if (result < 0) throw std::runtime_error(std::generic_category().message(-result));
  close(result);
  fs::path file = path;
  std::free(path);
  if (build_ids_in(file).contains(id)) return file;
  // The cache would otherwise go on giving this answer.
  unlink(file.c_str());
  throw std::runtime_error("its file for " + id + " is another build, or damaged");
}

std::optional<std::string> output_of_symbolizer(const std::vector<std::string>& words) {
  const std::optional<std::string> urls = environment_variable(kDebuginfodUrls);
  unsetenv(kDebuginfodUrls);
  std::optional<std::string> output = output_of_tool(words);
  if (urls) setenv(kDebuginfodUrls, urls->c_str(), 1);
  return output;
}

std::optional<Locations> ask_dbghelp(const fs::path& /*file*/, const Offsets& /*offsets*/) {
  return std::nullopt;
}

}  // namespace secheap
