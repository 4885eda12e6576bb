// A library that holds no allocator.
int hoarded_value() { return 1; }
