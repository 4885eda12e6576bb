#include "bugs.h"

#ifdef _WIN32
#define EXPORTED extern "C" __declspec(dllexport)
#else
#define EXPORTED extern "C"
#endif

EXPORTED char* commit_in_plugin(const char* bug, size_t size) { return commit(bug, size); }
