//! Empty: only the C++ library that the dependency builds is used.
