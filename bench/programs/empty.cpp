// The least that a program can do with a heap.
#include <cstdlib>

int main() { std::free(std::malloc(1)); }
