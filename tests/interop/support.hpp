// What the plain verbs programs share. They link only the system's libraries.
#pragma once

#include <netdb.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

namespace interop {

inline void require(bool condition, const std::string& otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

// For calls that return 0, or else an errno or -1.
inline void call(int result, const char* name) {
  if (result == 0) return;
  throw std::runtime_error(std::string(name) + ": " + std::strerror(result > 0 ? result : errno));
}

// Owns what a call made, or throws if it made nothing.
template <typename Object, typename Destroy>
std::shared_ptr<Object> own(Object* object, Destroy destroy, const char* name) {
  call(object != nullptr ? 0 : -1, name);
  return {object, destroy};
}

inline std::shared_ptr<addrinfo> parse_address(const char* address, const char* port = nullptr) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  require(getaddrinfo(address, port, &hints, &found) == 0, std::string(address) + " is no address");
  return {found, freeaddrinfo};
}

}  // namespace interop
