#pragma once
#include <c10/util/Exception.h>

#include <cstring>

// No exception may cross into Rust: the result is null, or a message that the caller frees.
template <typename Body>
char* guard(Body body) {
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    return strdup(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return strdup(error.what());
  }
}
