// What Wine cannot show, and what must hold of the shipped files. docs/windows.md lists the former.
#include <set>

#include "hook/protected.h"
#include "hook/win32.h"

namespace secheap::test {
namespace {

// A file mapped as an image, with none of its code run.
class Image {
 public:
  explicit Image(const std::filesystem::path& file)
      : module_(LoadLibraryExW(file.c_str(), nullptr, LOAD_LIBRARY_AS_IMAGE_RESOURCE)) {}
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image() { FreeLibrary(module_); }

  template <class T>
  const T* at(DWORD offset) const {
    constexpr uintptr_t kKindBits = 3;
    return reinterpret_cast<const T*>((reinterpret_cast<uintptr_t>(module_) & ~kKindBits) + offset);
  }
  const IMAGE_OPTIONAL_HEADER& header() const {
    return at<IMAGE_NT_HEADERS>(at<IMAGE_DOS_HEADER>(0)->e_lfanew)->OptionalHeader;
  }
  template <class T>
  const T* directory(size_t index) const {
    return at<T>(header().DataDirectory[index].VirtualAddress);
  }
  std::set<std::string> imports() const {
    std::set<std::string> names;
    for (auto* entry = directory<IMAGE_IMPORT_DESCRIPTOR>(IMAGE_DIRECTORY_ENTRY_IMPORT); entry->Name != 0;
         ++entry)
      names.insert(at<char>(entry->Name));
    return names;
  }
  bool has_version() const { return FindResourceW(module_, MAKEINTRESOURCEW(1), RT_VERSION) != nullptr; }

 private:
  HMODULE module_;
};

TEST(ShippedFiles, HaveAVersionAndTheSystemsMitigations) {
  WORD wanted = IMAGE_DLLCHARACTERISTICS_DYNAMIC_BASE | IMAGE_DLLCHARACTERISTICS_NX_COMPAT;
#ifdef _MSC_VER
  wanted |= IMAGE_DLLCHARACTERISTICS_GUARD_CF;
#endif
  int checked = 0;
  for (const auto& file : std::filesystem::directory_iterator(dist_dir() / "windows")) {
    const bool is_binary = file.path().extension() == ".exe" || file.path().extension() == ".dll";
    if (!is_binary || file.path().stem().wstring().ends_with(L"32") != (sizeof(void*) == 4)) continue;
    const Image image(file.path());
    EXPECT_EQ(image.header().DllCharacteristics & wanted, wanted) << file;
    EXPECT_TRUE(image.has_version()) << file;
    ++checked;
  }
  EXPECT_GE(checked, 2);
}

TEST(ShippedFiles, TheHookImportsOnlyNtdllAndKernel32) {
  EXPECT_THAT(Image(dist_dir() / "windows" / kHookName).imports(),
              testing::ElementsAre("KERNEL32.dll", "ntdll.dll"));
}

#ifdef _WIN64
TEST(ShippedFiles, TheLaunchersDoNotStartTheWindowSystem) {
  using testing::StrCaseEq;
  for (const char* name : {"secheap.exe", "secheap-stub.exe", "secheap-stubw.exe"}) {
    const std::set<std::string> imports = Image(dist_dir() / "windows" / name).imports();
    EXPECT_THAT(imports, testing::Contains(StrCaseEq("kernel32.dll"))) << name;
    EXPECT_THAT(imports, testing::Each(
                             testing::Not(testing::AnyOf(StrCaseEq("user32.dll"), StrCaseEq("shell32.dll")))))
        << name;
  }
}
#endif

// An export of ntdll that this fails on must get a hook, or a reason in docs/windows.md.
TEST(Ntdll, HasNoHeapFunctionThatTheDocsLeaveOut) {
  const std::string docs = read_file(source_dir() / "docs" / "windows.md");
  const Image ntdll(L"ntdll.dll");
  const auto* exports = ntdll.directory<IMAGE_EXPORT_DIRECTORY>(IMAGE_DIRECTORY_ENTRY_EXPORT);
  int found = 0;
  for (DWORD i = 0; i < exports->NumberOfNames; ++i) {
    const std::string name = ntdll.at<char>(ntdll.at<DWORD>(exports->AddressOfNames)[i]);
    if (!name.starts_with("Rtl") || name.find("Heap") == std::string::npos) continue;
    EXPECT_NE(docs.find('`' + name + '`'), std::string::npos) << name;
    ++found;
  }
  EXPECT_GT(found, 15);
}

class RealWindows : public testing::Test {
  void SetUp() override {
    if (is_wine()) GTEST_SKIP() << "needs Windows itself";
  }
};

TEST_F(RealWindows, BatchCallsReachTheHook) { EXPECT_THAT(run_scenario({}, {"batch_calls"}), EndsQuietly()); }

TEST_F(RealWindows, TheKernelsGeneratorAnswers) {
  EXPECT_THAT(run_plainly({"kernel_generator"}), EndsQuietly());
}

// On Windows this wakes the low-fragmentation heap, which calls back into the hooks.
TEST(Hook, ManySmallBlocksPassThroughTheQuarantine) {
  EXPECT_THAT(run_loaded({"profile=compat"}, {"low_fragmentation"}), EndsQuietly());
}

}  // namespace
}  // namespace secheap::test
