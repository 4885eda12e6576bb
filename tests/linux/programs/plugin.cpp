// A plugin whose blocks cross to and from its host.
#include <cstdlib>
#include <cstring>

extern "C" {

void* plugin_allocate(size_t size) { return std::malloc(size); }

void plugin_release(void* block) { std::free(block); }

// libc allocates through the host's bindings, and the plugin frees through its own.
void plugin_use_libc() { std::free(strdup("text")); }
}
