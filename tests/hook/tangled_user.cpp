// Imports a function of tangled_runtime.cpp that cannot be patched.
extern "C" {

__declspec(dllimport) char* strcat(char* to, const char* from);

__declspec(dllexport) void* imported_strcat() { return reinterpret_cast<void*>(&strcat); }
}
