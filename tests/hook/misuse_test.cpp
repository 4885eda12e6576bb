// What the hook stops, by each route into the heap.
#include "hook/copiers.h"
#include "hook/protected.h"

namespace secheap::test {
namespace {

const Words kCompat = {"profile=compat"};
const Words kImports = {"profile=compat", "engine=iat"};

TEST(HookMisuse, AFreeToTheWrongHeapIsReported) {
  for (const Words& heaps : {Words{"process", "private"},
                             {"private", "private"},
                             {"private", "fixed"},
                             {"process", "none"},
                             {"executable", "process"}}) {
    EXPECT_THAT(run_loaded({}, {"free_to", heaps[0], heaps[1]}), IsStoppedAs("wrong-heap"))
        << heaps[0] << heaps[1];
  }
  EXPECT_THAT(run_loaded({}, {"reallocate_in", "private", "process"}), IsStoppedAs("wrong-heap"));
  EXPECT_THAT(run_loaded(kCompat, {"free_to", "private", "process"}), IsStoppedAs("wrong-heap"));
  EXPECT_THAT(run_loaded({}, {"free_to", "process", "process"}), EndsQuietly());
}

TEST(HookMisuse, TheWrongHeapIsFoundEvenIfItCallsTheBlockValid) {
  for (const char* block : {"older", "newer", "segment"})
    EXPECT_THAT(run_plainly({"free_to_credulous_heap", block}, kCompat), IsStoppedAs("wrong-heap")) << block;
}

TEST(HookMisuse, AForeignPointerIsAnInvalidFree) {
  EXPECT_THAT(run_loaded({}, {"free_foreign", "static"}), IsStoppedAs("invalid-free"));
  EXPECT_THAT(run_loaded(kCompat, {"free_foreign", "unmapped"}), IsStoppedAs("invalid-free"));
}

TEST(HookMisuse, AFaultIsReportedBeforeALaterHandlerSeesIt) {
  EXPECT_THAT(run_loaded({}, {"fault_with_own_handler"}), IsStoppedAs("use-after-free"));
}

TEST(HookMisuse, InlineHooksSeeEveryDoubleFree) {
  for (const char* route : {"heap", "malloc", "executable"}) {
    EXPECT_THAT(run_scenario({}, {"free_twice", route}), IsStoppedAs("double-free")) << route;
  }
  EXPECT_THAT(run_loaded(kCompat, {"free_twice", "moved"}), IsStoppedAs("double-free"));
}

TEST(HookMisuse, ImportTablesSeeEveryDoubleFree) {
  for (const char* route : {"heap", "moved", "malloc", "realloc", "library", "delayed"}) {
    EXPECT_THAT(run_loaded(kImports, {"free_twice", route}), IsStoppedAs("double-free")) << route;
  }
}

TEST(HookMisuse, ImportTablesCannotGiveAStrongerProfileAndSaySo) {
  const Outcome outcome = run_loaded({"engine=iat"}, {"free_to", "process", "process"});
  EXPECT_EQ(outcome.exit_code, 0U);
  EXPECT_THAT(outcome.err, testing::HasSubstr("compat"));
}

TEST(HookMisuse, AWriteToAFreedBlockIsFoundAtTheFaultOrAtExit) {
  EXPECT_THAT(run_loaded({}, {"write_after_free", "8000000"}), IsStoppedAs("use-after-free"));
  EXPECT_THAT(run_loaded(kCompat, {"write_after_free", "40"}), IsStoppedAs("use-after-free"));
}

TEST(HookMisuse, HeapDestroyHidesNoWriteToAFreedBlock) {
  for (const char* size : {"40", "5000", "70000"}) {
    const char* scenario = "write_after_free_and_destroy";
    EXPECT_THAT(run_loaded(kCompat, {scenario, "private", size, "at-once"}), IsStoppedAs("use-after-free"));
    EXPECT_THAT(run_loaded({}, {scenario, "executable", size, "at-once"}), IsStoppedAs("use-after-free"));
    EXPECT_THAT(run_loaded({}, {scenario, "private", size}), IsStoppedAs("use-after-free"));
  }
}

TEST(HookMisuse, AWriteIsFoundAtExitWhateverBecameOfTheThreadThatFreed) {
  for (const Words& settings : {kCompat, Words{}, Words{"profile=sweep"}}) {
    for (const char* fate : {"idle", "terminated"})
      EXPECT_THAT(run_loaded(settings, {"write_after_anothers_free", fate}), IsStoppedAs("use-after-free"))
          << fate;
  }
}

TEST(HookMisuse, AReportGoesOnlyToTheFirstStandardError) {
  for (const Words& settings : {Words{}, kImports}) {
    for (const std::string how : {"close", "move", "freopen", "set", "restore"}) {
      const TempDir folder;
      const Outcome outcome =
          run_loaded(settings, {"report_after_redirecting", how, (folder / "data").string()});
      EXPECT_EQ(outcome.exit_code, 0xC0000409U) << how << outcome.out;
      EXPECT_EQ(read_file(folder / "data"), "") << how;
      EXPECT_EQ(outcome.err.starts_with("secheap: double-free"), how == "set" || how == "restore") << how;
    }
  }
}

TEST(HookMisuse, AuditModeResumesAfterAFault) {
  const Outcome outcome = run_loaded({"on_violation=log"}, {"write_after_free", "8000000"});
  EXPECT_EQ(outcome.exit_code, 0U);
  EXPECT_THAT(outcome.err, testing::StartsWith("secheap: use-after-free"));
}

TEST(HookMisuse, HeapValidateSeesABrokenCanary) {
  EXPECT_THAT(run_loaded({}, {"validate_damage"}), EndsQuietly());
}

TEST(HookBounds, ExactCopiesPass) {
  for (const char* runtime : {"msvcrt.dll", "ucrtbase.dll"}) {
    EXPECT_THAT(run_copies({}, runtime, "exact", kCopiers), EndsQuietly());
  }
}

TEST(HookBounds, EachFunctionIsStoppedOneCharacterPastTheBlock) { expect_bounds("ucrtbase.dll", kCopiers); }

TEST(HookBounds, CoverTheRuntimeThatWasThereFirst) {
  EXPECT_THAT(run_copies({}, "msvcrt.dll", "write", {"strcpy"}), IsStoppedAs("overflow"));
  EXPECT_THAT(run_copies({}, "msvcrt.dll", "read", {"memcpy"}), IsStoppedAs("over-read"));
  EXPECT_THAT(run_copies({"bound_reads=off"}, "msvcrt.dll", "read", {"memcpy"}), EndsQuietly());
}

}  // namespace
}  // namespace secheap::test
