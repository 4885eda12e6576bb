// Functions of user32 and shell32 are looked up when they are needed. Importing them would start the window
// system in each launcher, before the program that the user is waiting for.
#pragma once

#include <windows.h>

namespace secheap {

// Null if the system does not have it.
template <class Function>
Function* late_import(const wchar_t* library, const char* name) {
  HMODULE module = LoadLibraryExW(library, nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32);
  if (module == nullptr) return nullptr;
  return reinterpret_cast<Function*>(reinterpret_cast<void*>(GetProcAddress(module, name)));
}

}  // namespace secheap

#define SECHEAP_LATE_IMPORT(library, name) ::secheap::late_import<decltype(name)>(library, #name)
