// Stands in for a libsecheap.so that loads, and protects nothing.
extern "C" int secheap_is_active() { return 0; }
