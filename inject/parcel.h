#pragma once

#include <windows.h>

#include "inject/inject.h"

namespace secheap::inject {

// A job's Request, and the DLL's path, placed in its process. Unless it is handed over, it is taken out
// again.
class Parcel {
 public:
  explicit Parcel(const Job& job);
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;
  ~Parcel();

  explicit operator bool() const { return payload_ != nullptr; }

  // The argument for LoadLibraryW. Null if it cannot be placed.
  void* add_path(const Path& dll);

  // The DLL has taken the request, or still may.
  void hand_over_request();
  // A LoadLibraryW may still read the path.
  void hand_over_path() { path_ = nullptr; }

 private:
  HANDLE process_;
  HANDLE section_ = nullptr;  // These four are valid in that process only.
  HANDLE event_ = nullptr;
  void* payload_ = nullptr;
  void* path_ = nullptr;
};

// Windows maps kernel32 at one address in all processes of a bitness.
void* load_library_address();

}  // namespace secheap::inject
