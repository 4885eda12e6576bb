#include "commands/commands.h"
#include "common/platform.h"
#include "common/settings.h"

namespace secheap {

Command run_command() {
  return {
      .name = "run",
      .summary = "Start a program with the hardened heap",
      .takes_settings = true,
      .takes_program = true,
      .usage_code = kExitOwnFailure,
      .failure_code = kExitOwnFailure,
      .run =
          [](const Arguments& given) {
            return run_protected(given.program, options_with_environment(given));
          },
  };
}

}  // namespace secheap
