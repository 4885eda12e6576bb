// Bounded copies in each kind of C runtime: Microsoft's own, and one that is as hard to hook as can be.
#include <set>
#include <sstream>

#include "hook/copiers.h"
#include "hook/win32.h"

namespace secheap::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

// These are not hooked, but may jump into a function that is.
const Words kKin = {"_mbscpy",   "_mbscat",     "_o_wcscpy",   "_o_wcscat",   "_o_wcsncpy",
                    "_o_memset", "_o_strcpy_s", "_o_wcscpy_s", "_o_strcat_s", "_o_memcpy_s"};

bool is_of_our_bitness(const std::string& image) {
  const auto* start = reinterpret_cast<const IMAGE_DOS_HEADER*>(image.data());
  const auto* headers = reinterpret_cast<const IMAGE_NT_HEADERS*>(image.data() + start->e_lfanew);
  return headers->OptionalHeader.Magic == IMAGE_NT_OPTIONAL_HDR_MAGIC;
}

// Each different runtime that scripts/setup has installed or, on Windows, the system's own.
// SECHEAP_RUNTIMES names another folder to search.
std::vector<fs::path> microsofts_runtimes() {
  const char* chosen = std::getenv("SECHEAP_RUNTIMES");
  if (chosen == nullptr && !is_wine()) {
    const fs::path system = fs::path(std::getenv("SystemRoot")) / "System32";
    return {system / "ucrtbase.dll", system / "msvcrt.dll"};
  }
  std::vector<fs::path> files;
  std::set<std::string> seen;
  const fs::path folder =
      chosen != nullptr ? chosen : windows_programs_dir().parent_path() / "windows-runtimes";
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    const fs::path& file = entry.path();
    const std::string name = file.filename().string();
    if (name != "ucrtbase.dll" && name != "vcruntime140.dll" && !name.starts_with("msvcr")) continue;
    const std::string image = read_file(file);
    if (is_of_our_bitness(image) && seen.insert(image).second) files.push_back(file);
  }
  return files;
}

// Under its own name, Wine would load its own runtime instead.
std::string copy_to(const TempDir& folder, const fs::path& runtime) {
  const fs::path copy = folder / (runtime.stem().string() + "_copy.dll");
  fs::copy(runtime, copy);
  return copy.string();
}

TEST(MicrosoftsRuntimes, CopyCorrectlyAndWithinBounds) {
  const std::vector<fs::path> runtimes = microsofts_runtimes();
  ASSERT_GE(runtimes.size(), 2U);
  for (const fs::path& runtime : runtimes) {
    SCOPED_TRACE(runtime.string());
    const TempDir folder;
    const std::string file = copy_to(folder, runtime);
    Words arguments = {"correct_copies", file};
    for (const Words* names : {&kCopiers, &kKin})
      arguments.insert(arguments.end(), names->begin(), names->end());
    const Outcome outcome = run_loaded({}, arguments);
    EXPECT_THAT(outcome, EndsQuietly());
    EXPECT_THAT(outcome.out, testing::StartsWith("memcpy memmove memset "));

    std::istringstream found(outcome.out);
    Words present(std::istream_iterator<std::string>(found), {});
    std::erase_if(present, [](const std::string& name) { return name[0] == '_'; });
    expect_bounds(file, present);

    if (runtime.stem() != "ucrtbase") continue;
    for (const char* name : {"strcpy", "wcscpy"})
      EXPECT_THAT(run_plainly({"overflow_by_older_pointer", file, name}), IsStoppedAs("overflow")) << name;
  }
}

TEST(HookBounds, ABranchIntoAHeapFunctionKeepsItFromBeingPatched) {
  const Outcome outcome = run_plainly({"branch_into_heap_function"});
  EXPECT_EQ(outcome.exit_code, 0U) << outcome.out;
  EXPECT_THAT(outcome.err, HasSubstr("RtlCompactHeap cannot be patched (a branch"));
}

// Microsoft's compiler has no inline assembly in 64 bits.
#ifndef _MSC_VER
const Words kTangled = {"strcpy", "wcscpy", "strncpy", "wcsncpy", "strcat", "wcscat"};

std::string tangled_runtime() { return (bin_dir() / "msvcr_tangled.dll").string(); }

TEST(TangledRuntime, EverySideEntryStillWorks) {
  Words arguments = kTangled;
  arguments.insert(arguments.begin(), "side_entries");
  EXPECT_THAT(run_loaded({}, arguments), EndsQuietly());
}

TEST(TangledRuntime, EveryFunctionIsBounded) { expect_bounds(tangled_runtime(), kTangled); }

// Only a patch of its code bounds such a call.
TEST(TangledRuntime, DataThatLooksLikeAJumpTableKeepsNoPatchOut) {
  EXPECT_THAT(run_plainly({"overflow_by_older_pointer", tangled_runtime(), "strncat"}),
              IsStoppedAs("overflow"));
}

TEST(TangledRuntime, ImportsAreBoundedWheneverTheyWereBound) {
  for (const char* when : {"before", "after"})
    EXPECT_THAT(run_plainly({"overflow_by_import", when}), IsStoppedAs("overflow")) << when;
}

TEST(TangledRuntime, StatusNamesTheFunctionsOfOneRuntimeTooMany) {
  const TempDir folder;
  Words arguments = {"run_after_loading", '"' + command().string() + "\" status"};
  for (int i = 0; i < 11; ++i) {
    arguments.push_back((folder / ("msvcr" + std::to_string(i) + ".dll")).string());
    fs::copy(tangled_runtime(), arguments.back());
  }
  const Outcome outcome = run_scenario({"children=none"}, arguments);
  EXPECT_THAT(outcome.err, HasSubstr("not bounded: too many"));
  EXPECT_THAT(
      outcome.out,
      HasSubstr(
          outcome.out.substr(0, outcome.out.find(' ')) +
          " has a C runtime without bounds on strcpy, wcscpy, strncpy, wcsncpy, strcat, wcscat, strncat."));
}
#endif

}  // namespace
}  // namespace secheap::test
