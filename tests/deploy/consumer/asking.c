#include <secheap/secheap.h>

int main(void) { return secheap_is_active() ? 0 : 1; }
