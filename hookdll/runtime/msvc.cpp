// What code from Microsoft's compiler, Detours included, expects of a C runtime. ntdll does the work.
#ifdef _MSC_VER

#include <cstdarg>
#include <cstddef>
#include <cstdint>

// os/system.h would bring in <stdio.h>, which defines some of the names below.
namespace secheap::os {
[[noreturn]] void terminate();
}

extern "C" {

int __cdecl _vsnprintf(char* buffer, size_t size, const char* format, va_list arguments);
int __cdecl _vsnwprintf(wchar_t* buffer, size_t size, const wchar_t* format, va_list arguments);

int __cdecl _purecall() { secheap::os::terminate(); }

int __cdecl __stdio_common_vsprintf(uint64_t /*options*/, char* buffer, size_t size, const char* format,
                                    void* /*locale*/, va_list arguments) {
  return _vsnprintf(buffer, size, format, arguments);
}

int __cdecl __stdio_common_vswprintf(uint64_t /*options*/, wchar_t* buffer, size_t size,
                                     const wchar_t* format, void* /*locale*/, va_list arguments) {
  return _vsnwprintf(buffer, size, format, arguments);
}

#ifndef _WIN64
int __cdecl _except_handler4_common(uintptr_t* cookie, void(__fastcall* check)(uintptr_t), void* record,
                                    void* frame, void* context, void* dispatcher);

int __cdecl _except_handler4(void* record, void* frame, void* context, void* dispatcher) {
  return _except_handler4_common(&__security_cookie, __security_check_cookie, record, frame, context,
                                 dispatcher);
}
#endif
}

#endif
